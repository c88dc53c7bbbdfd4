#!/bin/bash
# Reports what the driver and the kernel say of the GPUs. It changes nothing, and gcluster is the judge.
set -uo pipefail
gpus=0
# shellcheck disable=SC1091
source /etc/gcluster/node
((gpus > 0)) || exit 0
if ! command -v nvidia-smi >/dev/null; then
    echo "@gcluster smi_status=missing"
    exit 0
fi

report() { echo "@gcluster $1=$(head -c 32000 | base64 -w 0)"; }
# A process that is stuck in the driver cannot be killed, so it must not hold a pipe that is waited on.
query() {
    local output status
    output=$(mktemp)
    timeout -k 2 "$1" nvidia-smi --format=csv,noheader,nounits "--query-gpu=index,$2" &>"$output"
    status=$?
    cat "$output"
    rm -f "$output"
    return $status
}

# Without persistence mode, the first call on eight GPUs can take most of a minute.
listing=$(query 90 "uuid,name,pci.bus_id,driver_version,memory.total,memory.used,utilization.gpu,temperature.gpu,\
ecc.errors.uncorrected.volatile.total,retired_pages.pending")
status=$?
echo "@gcluster smi_status=$status"
report smi <<<"$listing"
# Apart, since an older driver refuses the whole query for one field that it does not know.
((status != 0)) || query 60 remapped_rows.failure,remapped_rows.pending | report remaps
# The journal keeps what has left the kernel's ring buffer. One line is enough for each GPU and code.
{ dmesg; journalctl --dmesg --quiet --output cat; } 2>/dev/null |
    grep -oE 'NVRM: Xid \([^)]*\): [0-9]+,' | sort -u | report xids

files=(/dev/nvidia[0-9]*)
if [[ ! -c ${files[0]} || ${#files[@]} -lt $gpus || ! -c /dev/nvidiactl ]]; then
    echo "@gcluster devices=a GPU has no device file in /dev"
elif [[ ! -c /dev/nvidia-uvm ]]; then
    echo "@gcluster devices=the nvidia-uvm module is not loaded, so CUDA would not work"
fi
