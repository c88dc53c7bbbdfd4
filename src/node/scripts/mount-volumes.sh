#!/bin/bash
# Mounts the volumes on the master. No disk is written to until all have been examined.
# GCLUSTER_VOLUMES has a line for each: name, serial, device, whether it is unused, partition or 0, folder.
set -euo pipefail
shopt -s nullglob
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
MIB=$((1 << 20))
LONGEST_SCAN=$((100 << 30))

refuse() { gcluster_fail "the volume $name $1; nothing on it was changed" "${@:2}"; }

# Failing a serial, the provider has said where the disk will be.
find_disk() {
    gcluster_disk_with_serial "$serial" && return
    device=${device/#\/dev\/sd//dev/xvd}
    [[ -b $device ]] && realpath "$device"
}
is_there() { [[ -b $(find_disk) ]]; }

find_partition() {
    local file
    for file in "/sys/block/${disk##*/}"/*/partition; do
        [[ $(<"$file") != "$partition" ]] || { file=${file%/partition} && echo "/dev/${file##*/}" && return; }
    done
    return 1
}

# probe DEVICE: sets $found. blkid answers 2 both for a blank disk and for one that it cannot read.
probe() {
    local status=0
    [[ $(head -c $MIB "$1" | wc -c) == "$MIB" ]] || refuse "cannot be read"
    found=$(blkid --probe --output export "$1") || status=$?
    ((status == 0 || status == 2)) || refuse "could not be probed: blkid ended with status $status"
}
fact() { sed -n "s/^$1=//p" <<<"$found"; }

is_blank() {
    local size
    if $is_unused; then
        # Where it has never been written to, an encrypted disk may read as noise.
        cmp --silent --bytes $((4 * MIB)) "$disk" /dev/zero || (($(head -c $((4 * MIB)) "$disk" | gzip -1 | wc -c) >= 4 * MIB))
    else
        size=$(blockdev --getsize64 "$disk")
        ((size <= LONGEST_SCAN)) && cmp --silent --bytes "$size" "$disk" /dev/zero
    fi
}

holds_home() { [[ $GCLUSTER_HOME/ == "$folder"/* ]]; }

# Sets $target, the device to mount, and $found, which is empty if that is blank.
examine() {
    gcluster_await 120 is_there || refuse "is attached, but its disk has not appeared"
    disk=$(find_disk) target=$disk
    probe "$disk"
    if ((partition)); then
        gcluster_await 5 find_partition || refuse "has no partition $partition" "correct or remove \`partition\` under [volume.$name]"
        target=$(find_partition)
        probe "$target"
    elif [[ $(fact PTTYPE) ]]; then
        refuse "is partitioned" "set \`partition = 1\`, or another number, under [volume.$name]"
    fi
    if [[ $(fact USAGE) != filesystem ]]; then
        [[ ! $(fact TYPE) ]] || refuse "holds $(fact TYPE), which is no file system"
        { ((partition == 0)) && is_blank; } || refuse "has no file system, and is not proven blank" \
            "format it yourself, or let \`gcluster createvolume\` make one"
        found=""
    elif [[ $(fact UUID) == "$(findmnt --noheadings --output UUID /)" ]]; then
        refuse "has the same UUID as the master's own disk, or none" "give it another, as \`tune2fs -U random\` does"
    fi
    if mountpoint -q "$folder"; then
        [[ $(stat -c %d "$folder") == "$(stat -c %r "$target")" ]] || refuse "belongs at $folder, where something else is mounted"
    elif ! holds_home && [[ $(ls -A "$folder" 2>/dev/null) ]]; then
        refuse "would hide the files in $folder" "choose another \`mount\` under [volume.$name]"
    fi
}

# The homes that the image and gcluster have made must not vanish under the volume.
bring_homes() {
    local spot said
    spot=$(mktemp -d)
    mount "$target" "$spot"
    # Some releases of cp also fail for each file that is there already.
    said=$(LC_ALL=C cp -a --no-clobber "$folder/." "$spot/" 2>&1 | grep -vE 'not replacing|^cp: warning') || true
    [[ ! $said ]] || gcluster_warn "not all of $folder was copied to the volume $name: ${said%%$'\n'*}"
    umount "$spot"
    rmdir "$spot"
}

mount_volume() {
    local escaped=${folder// /\\040}
    if [[ ! $found ]]; then
        echo "formatting the blank volume $name"
        command -v mkfs.ext4 >/dev/null || gcluster_install e2fsprogs
        mkfs.ext4 -q -m 0 -E nodiscard "$target"
        probe "$target"
    fi
    gcluster_block /etc/fstab "volume $name" <<<"UUID=$(fact UUID) $escaped $(fact TYPE) defaults,noatime,nofail 0 2"
    if ! mountpoint -q "$folder"; then
        mkdir -p "$folder"
        ! holds_home || bring_homes
        # If the volume is ever missing, writes must fail rather than fill the root disk.
        chattr +i "$folder" 2>/dev/null || true
        systemctl daemon-reload
        # udev may not know a new UUID yet, and this puts it where mount looks next.
        blkid "$target" >/dev/null
        mountpoint -q "$folder" || mount "$folder" || gcluster_fail "the volume $name cannot be mounted; its file system may need a check"
    fi
    case $(fact TYPE) in
    ext[34]) resize2fs "$target" ;;
    xfs) xfs_growfs "$folder" >/dev/null ;;
    esac || gcluster_warn "the file system of the volume $name could not be grown to fill its disk"
}

declare -A targets findings
while read -r name serial device is_unused partition folder; do
    [[ $serial != - ]] || continue
    examine
    targets[$name]=$target findings[$name]=$found
done <<<"$GCLUSTER_VOLUMES"

while read -r name serial _ _ _ folder; do
    # Without a serial, the provider has mounted it.
    if [[ $serial != - ]]; then
        target=${targets[$name]} found=${findings[$name]}
        mount_volume
    fi
    [[ $folder == /home ]] || chown "$GCLUSTER_USER:" "$folder"
    if holds_home && [[ $(stat -c %U "$GCLUSTER_HOME") != "$GCLUSTER_USER" ]]; then
        chown "$GCLUSTER_USER:" "$GCLUSTER_HOME"
        gcluster_warn "the files in $GCLUSTER_HOME have another uid; \`sudo chown -R $GCLUSTER_USER: ~\` makes them yours"
    fi
done <<<"$GCLUSTER_VOLUMES"
