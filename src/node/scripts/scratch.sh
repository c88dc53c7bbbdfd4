#!/bin/bash
# Makes /scratch, on instance store or local SSDs where there are any. Only a disk proven blank is formatted.
set -euo pipefail
label=gcluster-scratch

bind_from() {
    mkdir -p "$1/scratch"
    mount --bind "$1/scratch" /scratch
}

is_blank() {
    local status=0
    blkid --probe "$1" >/dev/null || status=$?
    ((status == 2 && $(lsblk -no NAME "$1" 2>/dev/null | wc -l) < 2))
}

use_instance_store() {
    local disks=() disk model mounted blank=()
    while read -r disk model; do
        [[ $model != *Instance?Storage* ]] || disks+=("$disk")
    done < <(exec lsblk -dnpo NAME,MODEL 2>/dev/null)
    for disk in /dev/disk/by-id/google-local-{nvme-,}ssd-*; do
        [[ ! -b $disk || $disk == *-part* ]] || disks+=("$(realpath "$disk")")
    done
    ((${#disks[@]})) || return 0
    ! mountpoint -q /scratch || return 0

    # The Deep Learning image formats these disks itself, and may be at it right now.
    if systemctl is-enabled --quiet dlami-nvme.service 2>/dev/null; then
        for _ in {1..120}; do
            if mountpoint -q /opt/dlami/nvme; then
                bind_from /opt/dlami/nvme
                return
            fi
            sleep 1
        done
        echo "the image did not mount its instance store, so /scratch is on the root disk"
        return
    fi
    mounted=$(lsblk -no MOUNTPOINT "${disks[@]}" 2>/dev/null | awk '/^\// && !seen++') || true
    if [[ $mounted ]]; then
        bind_from "$mounted"
        return
    fi

    disk=$(blkid --cache-file /dev/null --match-token LABEL=$label --output device "${disks[@]}" /dev/md[0-9]* | head -1) || true
    if [[ ! $disk ]]; then
        for disk in "${disks[@]}"; do
            if is_blank "$disk"; then blank+=("$disk"); fi
        done
        ((${#blank[@]})) || return 0
        disk=${blank[0]}
        if ((${#blank[@]} > 1)) && command -v mdadm >/dev/null; then
            disk=/dev/md/$label
            mdadm --create $disk --run --level=0 --raid-devices=${#blank[@]} "${blank[@]}"
        fi
        mkfs.ext4 -q -m 0 -O ^has_journal -E nodiscard -L $label "$disk"
    fi
    mount -o noatime "$disk" /scratch
}

# An existing host's disks, and its own /scratch, are not ours to change.
if [[ -e /etc/gcluster/host ]]; then
    # shellcheck source=src/node/scripts/lib-host.sh
    source "${0%/*}/lib-host.sh"
    [[ -e /scratch ]] || { _gcluster_note parent /scratch && mkdir -m 1777 /scratch; }
    exit
fi
[[ -d /scratch ]] || mkdir -m 1777 /scratch
use_instance_store
[[ -k /scratch ]] || chmod 1777 /scratch
