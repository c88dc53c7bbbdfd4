# shellcheck shell=bash
# The helpers that share the master's folders by NFS. Part of lib.sh.

_gcluster_no_nfs="a cluster with share_home = false and no volumes needs no NFS"

# Fails in a local container, where Docker shares /home instead.
gcluster_can_mount() {
    local status
    read -r -d '' status </proc/self/status || true
    [[ $status =~ CapBnd:[[:space:]]*([0-9a-f]+) ]] && ((0x${BASH_REMATCH[1]} >> 21 & 1))
}

# gcluster_share FOLDER: on the master, serves it. On a worker, mounts it, now and at each boot.
gcluster_share() (
    gcluster_can_mount || exit 0
    if [[ $GCLUSTER_ROLE == master ]]; then _gcluster_serve "$1"; else _gcluster_mount "$1"; fi
)

_gcluster_need_nfs_server() {
    local gcluster_changed=
    # A host that already serves others keeps its server as it is. By default, file locks wait for 90 seconds after it starts.
    gcluster_ran_before nfs-server || gcluster_write /etc/nfs.conf.d/gcluster.conf <<<$'[nfsd]\ngrace-time=15\nlease-time=15\nthreads=16'
    _gcluster_note unit nfs-server.service
    if ! command -v exportfs >/dev/null; then
        gcluster_install apt:nfs-kernel-server dnf:nfs-utils || gcluster_fail "cannot install the NFS server; $_gcluster_no_nfs"
    elif [[ $gcluster_changed ]]; then
        # If it fails, so will the start, which says why.
        systemctl try-restart nfs-server || true
    fi
}

_gcluster_serve() {
    local clients
    # The exports name who may mount.
    gcluster_ran_before nfs-server || gcluster_private_ports nfs 2049
    _gcluster_need_nfs_server
    grep -qsxF "$1" /etc/gcluster/shared || echo "$1" >>/etc/gcluster/shared || exit
    clients=$(awk '$1 != "master" { printf " %s(rw,sync,no_subtree_check,no_root_squash)", $2 }' /etc/gcluster/nodes)
    # A folder with no client after it would be served to everyone.
    awk -v clients="$clients" 'clients { gsub(/ /, "\\\\040"); print $0 clients }' /etc/gcluster/shared |
        gcluster_write /etc/exports.d/gcluster.exports || exit
    systemctl enable --quiet nfs-server
    systemctl start nfs-server || gcluster_fail "the NFS server does not start; $_gcluster_no_nfs"
    exportfs -ra
}

gcluster_install_nfs_client() {
    command -v mount.nfs4 >/dev/null || gcluster_install apt:nfs-common dnf:nfs-utils
}

_gcluster_need_nfs_client() {
    gcluster_install_nfs_client || gcluster_fail "cannot install the NFS client; $_gcluster_no_nfs"
}

_gcluster_mount() {
    local master folder=${1// /\\040}
    _gcluster_need_nfs_client
    master=$(awk '$1 == "master" { print $2 }' /etc/gcluster/nodes)
    # hard: while the master reboots, writes wait instead of failing a job.
    gcluster_block /etc/fstab "$folder" \
        <<<"$master:$folder $folder nfs4 vers=4.1,hard,_netdev,nofail,x-systemd.mount-timeout=30min,retry=30 0 0"
    if ! grep -qF " $folder nfs4 " /proc/mounts; then
        gcluster_note_mount "$1"
        mkdir -p "$1"
        systemctl daemon-reload
        timeout 120 mount "$1" || gcluster_fail "cannot mount $1 from the master; $_gcluster_no_nfs"
    fi
    timeout 120 ls "$1" >/dev/null || gcluster_fail "$1 is mounted, but the master does not serve it"
}
