#!/bin/bash
# Makes /dev/nvidia* with the driver's own numbers, some of which change from boot to boot, and keeps the driver loaded.
set -euo pipefail
shopt -s nullglob
gpus=0
# shellcheck disable=SC1091
source /etc/gcluster/node
((gpus > 0)) || exit 0

# nvidia-smi works without the second module, but CUDA does not.
modprobe -a nvidia nvidia-uvm 2>/dev/null || true

declare -A majors
while read -r number name && [[ $number != Block ]]; do
    [[ $name != nvidia* ]] || majors[$name]=$number
done </proc/devices

# device NAME MAJOR MINOR
device() {
    local path=/dev/$1 wanted
    printf -v wanted '%x:%x:666' "$2" "$3"
    if [[ -e $path || -L $path ]]; then
        # On an existing host, its owner has decided who may use it.
        [[ ! -e /etc/gcluster/host ]] || return 0
        [[ ! -c $path || $(stat -c %t:%T:%a "$path") != "$wanted" ]] || return 0
        rm -f "$path"
    fi
    mknod -m 666 "$path" c "$2" "$3"
}

# Without a driver there is nothing to make; the GPU probe says why.
major=${majors[nvidia]-${majors["nvidia-frontend"]-}}
[[ $major ]] || exit 0
device nvidiactl "$major" 255
[[ ! ${majors["nvidia-modeset"]-} ]] || device nvidia-modeset "${majors["nvidia-modeset"]}" 254
# A GPU's minor is not its index in nvidia-smi.
for file in /proc/driver/nvidia/gpus/*/information; do
    read -r -d '' facts <"$file" || true
    [[ ! $facts =~ Device\ Minor:[[:space:]]*([0-9]+) ]] || device "nvidia${BASH_REMATCH[1]}" "$major" "${BASH_REMATCH[1]}"
done
if [[ ${majors["nvidia-uvm"]-} ]]; then
    device nvidia-uvm "${majors["nvidia-uvm"]}" 0
    device nvidia-uvm-tools "${majors["nvidia-uvm"]}" 1
fi

# Otherwise each call of nvidia-smi starts the driver, which then reads as use. The nvidia plugin has an option for it.
[[ -e /etc/gcluster/host || -L /etc/systemd/system/multi-user.target.wants/gcluster-nvidia.service ]] || timeout -k 2 90 nvidia-smi -pm 1 &>/dev/null || true
