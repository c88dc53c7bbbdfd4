#!/bin/bash
# Fails unless the driver answers and shows every GPU that this node is paid for.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "${0%/*}/lib.sh"
gpus=0
# shellcheck disable=SC1091
source /etc/gcluster/node
((gpus > 0)) || exit 0

command -v nvidia-smi >/dev/null ||
    gcluster_fail "there is no NVIDIA driver; use image = \"deep-learning\", or install one in a plugin's install phase"
listing=$(timeout 120 nvidia-smi --query-gpu=index,name,uuid --format=csv,noheader 2>&1) ||
    gcluster_fail "$listing" "nvidia-smi failed with status $?; this node should have $gpus GPU(s)"
echo "$listing"
found=$(grep -cE '^[0-9]+, ' <<<"$listing") || true
((found == gpus)) || gcluster_fail "nvidia-smi shows $found GPU(s), but this node should have $gpus"
files=(/dev/nvidia[0-9]*)
[[ -c ${files[0]} && ${#files[@]} -ge $gpus && -c /dev/nvidiactl ]] || gcluster_fail "a GPU has no device file in /dev"
[[ -c /dev/nvidia-uvm ]] || gcluster_fail "the nvidia-uvm module is not loaded, so CUDA would not work"
