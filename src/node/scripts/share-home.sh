#!/bin/bash
# Shares the cluster user's home by NFS. GCLUSTER_ROLE is server, client (packages only) or mount.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
home=$GCLUSTER_HOME
remedy="set share_home = false to do without a shared home"

case $GCLUSTER_ROLE in
server)
    # By default, file locks wait for 90 seconds after the server starts.
    gcluster_write /etc/nfs.conf.d/gcluster.conf <<<$'[nfsd]\ngrace-time=15\nlease-time=15\nthreads=16'
    command -v exportfs >/dev/null || gcluster_install apt:nfs-kernel-server dnf:nfs-utils ||
        gcluster_fail "cannot install the NFS server; $remedy"
    clients=$(awk '$1 != "master" { printf " %s(rw,sync,no_subtree_check,no_root_squash)", $2 }' /etc/gcluster/nodes)
    echo "$home$clients" | gcluster_write /etc/exports.d/gcluster.exports
    systemctl enable --quiet nfs-server
    start=start
    [[ ! ${gcluster_changed-} ]] || start=restart
    systemctl $start nfs-server || gcluster_fail "the NFS server does not start; $remedy"
    exportfs -ra
    ;;
client)
    command -v mount.nfs4 >/dev/null || gcluster_install apt:nfs-common dnf:nfs-utils ||
        gcluster_fail "cannot install the NFS client; $remedy"
    ;;
mount)
    master=$(awk '$1 == "master" { print $2 }' /etc/gcluster/nodes)
    # hard: while the master reboots, writes wait instead of failing a job.
    gcluster_block /etc/fstab home <<<"$master:$home $home nfs4 vers=4.1,hard,_netdev,nofail,x-systemd.mount-timeout=30min,retry=30 0 0"
    if ! grep -q " $home nfs4 " /proc/mounts; then
        mkdir -p "$home"
        systemctl daemon-reload
        timeout 120 mount "$home" || gcluster_fail "cannot mount $home from the master; $remedy"
    fi
    timeout 120 ls "$home" >/dev/null || gcluster_fail "$home is mounted, but the master does not serve it"
    ;;
esac
