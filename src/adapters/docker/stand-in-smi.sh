#!/bin/bash
# gcluster's stand-in for nvidia-smi, on local nodes that have no real GPU.
set -euo pipefail

fields=()
header=true
for argument; do
    case $argument in
    --query-gpu=*) IFS=', ' read -ra fields <<<"${argument#*=}" ;;
    --format=*noheader*) header=false ;;
    --format=* | -L | --list-gpus) ;;
    *)
        echo "This nvidia-smi is a stand-in: it knows only -L and --query-gpu=FIELDS --format=csv." >&2
        exit 2
        ;;
    esac
done

row() {
    local text
    printf -v text '%s, ' "$@"
    echo "${text%, }"
}

if ((${#fields[@]})) && $header; then row "${fields[@]}"; fi
gpus=(/proc/driver/nvidia/gpus/*)
for index in "${!gpus[@]}"; do
    read -r _ name <"${gpus[index]}/information"
    uuid=GPU-stand-in-$HOSTNAME-$index
    values=()
    for field in "${fields[@]}"; do
        case $field in
        index) values+=("$index") ;;
        name | gpu_name) values+=("$name") ;;
        uuid | gpu_uuid) values+=("$uuid") ;;
        utilization.gpu) values+=(0) ;;
        count) values+=("${#gpus[@]}") ;;
        pci.bus_id) values+=("0000${gpus[index]##*/}") ;;
        *) values+=("[N/A]") ;;
        esac
    done
    if ((${#fields[@]})); then row "${values[@]}"; else echo "GPU $index: $name (UUID: $uuid)"; fi
done
