# shellcheck shell=bash
# Grows the file system of a mounted volume. Arguments: the disk's serial, and its new size in GiB.
# shellcheck source=src/node/scripts/lib.sh
source /usr/local/lib/gcluster/lib.sh
disk=$(gcluster_disk_with_serial "$1" || realpath -eq "/dev/disk/by-id/google-$1") || refuse "the master does not show the disk"
for _ in {1..60}; do
    (($(blockdev --getsize64 "$disk") < $2 << 30)) || break
    sleep 1
done
(($(blockdev --getsize64 "$disk") >= $2 << 30)) || refuse "the master does not see the new size"
read -r kind folder < <(findmnt --noheadings --output FSTYPE,TARGET --source "$disk") ||
    refuse "only a file system that fills the whole disk is grown"
if [[ $kind == xfs ]]; then xfs_growfs "$folder"; else resize2fs "$disk"; fi 2>&1
