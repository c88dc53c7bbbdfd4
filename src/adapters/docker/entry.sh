#!/bin/bash
# A container's first process: it does what cloud-init would, then becomes systemd.
set -euo pipefail
# Docker would start a failure again for ever, so it ends as a power-off does.
trap 'echo "the container could not boot" >&2; exit 0' EXIT

# systemd needs a cgroup tree that it can write. This one holds only the container.
umount --recursive /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup

# On its first boot, whatever an image has brought along.
if ! grep -qsx "id=$GCLUSTER_INSTANCE" /var/lib/gcluster/guard/instance; then
    ! grep -qs stand-in /usr/local/bin/nvidia-smi || rm /usr/local/bin/nvidia-smi
    rm -f /etc/ssh/ssh_host_*
    (umask 077 && printf '%s' "$GCLUSTER_BOOT_KEY" >/etc/ssh/ssh_host_ed25519_key)
fi
INSTANCE_ID=$GCLUSTER_INSTANCE bash -ec "$GCLUSTER_BOOT_SCRIPT"

# Stand-in GPUs look like a loaded driver, so that the real set-up runs on them unchanged.
if ((${GCLUSTER_STAND_INS:-0})); then
    printf '%s' "$GCLUSTER_STAND_IN_SMI" >/usr/local/bin/nvidia-smi
    chmod 755 /usr/local/bin/nvidia-smi
    sed -e '/nvidia/d' -e '1a 195 nvidia\n195 nvidiactl\n511 nvidia-uvm' /proc/devices >/run/devices
    mount --bind /run/devices /proc/devices
    mount -t tmpfs -o mode=755 stand-in /proc/driver
    for ((gpu = 0; gpu < GCLUSTER_STAND_INS; gpu++)); do
        printf -v folder '/proc/driver/nvidia/gpus/0000:00:%02x.0' $((16 + gpu))
        mkdir -p "$folder"
        printf 'Model: \t %s (stand-in)\nDevice Minor: \t %d\n' "$GCLUSTER_STAND_IN_MODEL" $gpu >"$folder/information"
    done
fi

unset "${!GCLUSTER_@}"
exec setpriv --bounding-set -sys_admin /sbin/init
