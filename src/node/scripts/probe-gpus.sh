#!/bin/bash
# Reports what the driver and the kernel say of the GPUs. It changes nothing, and gcluster is the judge.
# With GCLUSTER_SKIPS_CUDA, it starts no CUDA program.
set -uo pipefail
gpus=0
# shellcheck disable=SC1091
source /etc/gcluster/node
((gpus > 0)) || exit 0
if ! command -v nvidia-smi >/dev/null; then
    echo "@gcluster smi_status=missing"
    exit 0
fi

# A report is one line, so its own lines are parted by tabs.
report() {
    local text=${2:0:32000}
    text=${text//$'\t'/ }
    echo "@gcluster $1=${text//$'\n'/$'\t'}"
}

# A process that is stuck in the driver cannot be killed, so it must not hold a pipe that is waited on.
# Without persistence mode, a call on eight GPUs can take most of a minute.
query() { timeout -k 2 90 nvidia-smi --format=csv,noheader,nounits "--query-gpu=$1" &>"$output"; }

open_gpus() {
    local unused deadline=$((SECONDS + 60)) said
    # A GPU that has a job has been opened, and that job may need all of its memory.
    mapfile -t unused < <(awk -F', ' '$7 + 0 < 200 { print $4 }' <<<"$listing")
    while :; do
        timeout -k 2 90 python3 -IS /usr/local/lib/gcluster/open_gpus.py "${unused[@]}" &>"$output"
        status=$? said=$(<"$output")
        # Fabric Manager may still be training the links.
        { [[ $said == "- 802 "* ]] && ((SECONDS < deadline)) && systemctl is-enabled --quiet nvidia-fabricmanager &&
            ! systemctl is-failed --quiet nvidia-fabricmanager; } 2>/dev/null || break
        sleep 2
    done
    # CUDA does not show a GPU that is split into MIG instances.
    if [[ $said ]] && query mig.mode.current && grep -q Enabled "$output"; then status=0 said=; fi
    rm -f "$output"
    echo "@gcluster cuda_status=$status"
    report cuda "$said"
}

output=/run/gcluster-smi.$$
fields=index,uuid,name,pci.bus_id,driver_version,memory.total,memory.used,utilization.gpu,temperature.gpu
fields+=,ecc.errors.uncorrected.volatile.total,retired_pages.pending
query $fields,remapped_rows.failure,remapped_rows.pending
status=$?
# An older driver refuses the whole query for one field that it does not know.
if ((status != 0 && status != 124 && status != 137)); then
    query $fields
    status=$?
fi
read -r -d '' listing <"$output"
if [[ -e /etc/gcluster/host ]]; then
    # shellcheck source=src/node/scripts/lib-host.sh
    source /usr/local/lib/gcluster/lib-host.sh
    listing=$(gcluster_own_gpus <<<"$listing")
fi
rm -f "$output"
echo "@gcluster smi_status=$status"
report smi "$listing"
# The journal keeps what has left the kernel's ring buffer. One line is enough for each GPU and code.
report xids "$({ dmesg; journalctl --dmesg --quiet --output cat; } 2>/dev/null |
    awk 'match($0, /NVRM: Xid \([^)]*\): [0-9]+,/) && !seen[xid = substr($0, RSTART, RLENGTH)]++ { print xid }')"

files=(/dev/nvidia[0-9]*)
if [[ ! -c ${files[0]} || ${#files[@]} -lt $gpus || ! -c /dev/nvidiactl ]]; then
    echo "@gcluster devices=a GPU has no device file in /dev"
elif [[ ! -c /dev/nvidia-uvm ]]; then
    echo "@gcluster devices=the nvidia-uvm module is not loaded, so CUDA would not work"
elif ((status == 0)) && [[ ! ${GCLUSTER_SKIPS_CUDA-} ]]; then
    open_gpus
fi
