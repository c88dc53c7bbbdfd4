#!/bin/bash
# Usage: tune PERSISTENCE CLOCKS. Not every GPU takes every setting, so a refusal is noted and no failure.
set -uo pipefail
refusals=/run/gcluster-nvidia-refusals locked=/run/gcluster-nvidia-clocks clocks=$2
: >$refusals

try() {
    local said
    said=$(timeout 120 nvidia-smi "$@" 2>&1) && [[ $said != *"not supported"* ]] && return
    echo "\`nvidia-smi $*\` was refused: ${said%%$'\n'*}" | tee -a $refusals
}

if $1; then try -pm 1; else try -pm 0; fi
if [[ $clocks == max ]]; then
    clocks=$(nvidia-smi --query-gpu=clocks.max.graphics --format=csv,noheader,nounits | sed -n 1p)
fi
if [[ $clocks != default ]]; then
    touch $locked
    try -lgc "${clocks%,*},${clocks#*,}"
elif [[ -e $locked ]]; then
    rm $locked
    try -rgc
fi
