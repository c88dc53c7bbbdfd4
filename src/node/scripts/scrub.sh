#!/bin/bash
# Takes a cluster's identity off a machine that exists only to be imaged. GCLUSTER_SECRETS has one a line.
set -euo pipefail
shopt -s nullglob
state=/var/lib/gcluster

# Overwritten first, since an image also holds the blocks of deleted files. No other file system is entered.
destroy() {
    local path
    for path; do
        [[ -e $path || -L $path ]] || continue
        find "$path" -xdev -type f -links 1 -size -64M -exec shred --force --iterations 1 {} +
        rm -rf --one-file-system "$path"
    done
}

forget_jobs() {
    if [[ -d /var/lib/mysql/slurm_acct_db ]]; then
        # This machine has just booted: MariaDB may not be up yet, and a starting slurmdbd makes its database again.
        systemctl stop slurmctld slurmdbd || true
        systemctl start mariadb
        mariadb -e 'DROP DATABASE slurm_acct_db'
    fi
    ! systemctl is-active --quiet gridengine-master || timeout 30 qdel -f -u '*' || true
}

unmount_shares() {
    local folder
    while read -r folder; do
        printf -v folder %b "$folder"
        umount --lazy "$folder" 2>/dev/null || true
        chattr -i "$folder" 2>/dev/null || true
    done < <(awk '/^# END gcluster/ { inside = 0 } inside { print $2 } /^# BEGIN gcluster/ { inside = 1 }' /etc/fstab 2>/dev/null)
    [[ ! -e /etc/fstab ]] || sed -i '/^# BEGIN gcluster/,/^# END gcluster/d' /etc/fstab
}

forget_jobs
# Each plugin enables its own again when it is configured.
for service in gcluster-{notice,events} munge slurmd slurmctld slurmdbd $(cat $state/services 2>/dev/null); do
    systemctl disable --quiet --now "$service" 2>/dev/null || true
done
unmount_shares
hosts=$(sed '/^# BEGIN gcluster/,/^# END gcluster/d' /etc/hosts) && echo "$hosts" >/etc/hosts

while IFS=: read -r _ _ _ _ _ home _; do
    [[ $home == /root || $home == /home/?* || $home == /var/lib/gcluster-login ]] || continue
    destroy "$home"/.ssh/{authorized_keys*,known_hosts*} "$home"/.*history "$home"/.{lesshst,viminfo,netrc,git-credentials} \
        "$home"/.{aws,gcluster,local/state/gcluster,local/share/jupyter/runtime,cache/huggingface/token}
    mapfile -t keys < <(grep -rls 'PRIVATE KEY' "$home/.ssh")
    destroy "${keys[@]}"
done </etc/passwd
for path in /etc/gcluster/*; do [[ $path == */path.d ]] || destroy "$path"; done
destroy /etc/ssh/{gcluster,ssh_host_*,ssh_config.d/00-gcluster.conf} /etc/exports.d/gcluster.exports /etc/sudoers.d/gcluster-user* \
    /etc/munge/munge.key /etc/slurm/slurm.conf /var/lib/slurm/*/* /var/lib/gridengine/default/common/accounting \
    /etc/systemd/system/gcluster-{heal,notice,events}.service /usr/local/lib/gcluster/gcluster{,.stamp} \
    $state/{guard,events,hooks,inputs,user-data,services} /var/lib/cloud/{data,instance,instances,sem} /var/lib/dbus/machine-id \
    /var/lib/systemd/random-seed /var/log/journal/* /var/log/*.gz /{tmp,var/tmp,scratch}/{*,.[!.]*}
mapfile -t addressed < <(grep -rls --include '*.checksum' :// /var/cache/gcluster)
destroy "${addressed[@]}"

# Wherever a plugin has put its secrets.
if [[ $GCLUSTER_SECRETS ]]; then
    mapfile -d '' holders < <(find /etc /root /var/lib /usr/local/{bin,etc} /opt/*/{etc,conf} /home -xdev -type f -size -1000k -print0 2>/dev/null |
        xargs -0 -r grep -lsZFf <(echo "$GCLUSTER_SECRETS"))
    destroy "${holders[@]}"
fi
find /var/log -xdev -type f -exec truncate --size 0 {} +
: >/etc/machine-id || true
sync
