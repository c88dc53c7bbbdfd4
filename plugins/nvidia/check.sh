#!/bin/bash
# Runs nvidia-smi, and builds a CUDA program, which then runs on every GPU.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

gpus=""
if ((GCLUSTER_GPUS > 0)); then
    gpus=$(nvidia-smi -L)
    echo "$gpus"
fi
[[ $GCLUSTER_OPT_CUDA != none ]] || exit 0

nvcc --version | grep release
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
if [[ ! $gpus || $gpus == *"(stand-in)"* ]]; then
    nvcc "$GCLUSTER_PLUGIN_DIR/check.cu" -o "$work/check"
    [[ ! $gpus ]] || gcluster_warn "the GPUs are stand-ins, so CUDA's test program was built but not run"
    exit 0
fi
nvcc -arch=native "$GCLUSTER_PLUGIN_DIR/check.cu" -o "$work/check"
# Fabric Manager may still be training the links.
gcluster_await 60 "$work/check" "$GCLUSTER_GPUS" || gcluster_fail "CUDA does not work on this node"
echo "a kernel ran on each of $GCLUSTER_GPUS GPU(s)"
