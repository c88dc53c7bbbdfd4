#!/bin/bash
# Everything that a node can do before it knows the others.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
here=${GCLUSTER_LIB%/*}
trust=/etc/ssh/gcluster

# rewrite FILE LINE: in place, which starts no process. Only a new node has another line to lose.
rewrite() { _gcluster_holds "$1" "$2"$'\n' || echo "$2" >"$1"; }

replace_boot_key() {
    if gcluster_is_existing_host; then
        mv -f $trust/host_key $trust/sshd_key
    else
        rewrite /etc/ssh/ssh_host_ed25519_key.pub "$GCLUSTER_HOST_KEY"
        mv -f $trust/host_key /etc/ssh/ssh_host_ed25519_key
    fi
    _gcluster_put $trust/known_hosts <<<"gcluster-node $GCLUSTER_HOST_KEY"
}

reload_sshd() {
    if gcluster_is_existing_host; then
        systemctl reload gcluster-sshd.service
    else
        systemctl reload ssh.service 2>/dev/null || systemctl reload sshd.service
    fi
}

# sshd refuses a login only after its key has passed. ssh-keyscan's key exchange would take twice as long.
await_permanent_key() {
    local pause said
    for pause in 0.1 0.3 1 2 4 8 0; do
        said=$(exec ssh -F /dev/null -n -o{BatchMode=yes,ConnectTimeout=10,PreferredAuthentications=none,StrictHostKeyChecking=yes} \
            -o{HostKeyAlias=gcluster-node,GlobalKnownHostsFile=$trust/known_hosts,UserKnownHostsFile=/dev/null} \
            -oKexAlgorithms=ecdh-sha2-nistp256,curve25519-sha256 -p "$host_ssh_port" 127.0.0.1 2>&1) || true
        [[ $said != *"Permission denied ("* ]] || return 0
        # Before 9.8, sshd reads its key afresh for each connection, and needs no reload.
        [[ $pause != 0.1 && $pause != 2 ]] || reload_sshd
        sleep $pause
    done
    gcluster_fail "sshd does not show the cluster's host key; does the image set its own HostKey?"
}

name_node() {
    _gcluster_put /etc/gcluster/node <<<"node=$GCLUSTER_NODE"$'\n'"gpus=$GCLUSTER_GPUS"
    ! gcluster_is_existing_host || return 0
    [[ -e /etc/gcluster/nodes ]] || gcluster_block /etc/hosts hosts top <<<"$GCLUSTER_NODE_IP $GCLUSTER_NODE"
    [[ $HOSTNAME == "$GCLUSTER_NODE" ]] || echo "$GCLUSTER_NODE" 2>/dev/null >/proc/sys/kernel/hostname ||
        hostname "$GCLUSTER_NODE"
    rewrite /etc/hostname "$GCLUSTER_NODE"
}

# The account that an existing host already has keeps its shell, its files and its rights.
is_ours() { ! gcluster_is_existing_host || _gcluster_is_noted account "$1"; }

make_user() {
    local user=$GCLUSTER_USER shell account entry key copied=true group=(--user-group)
    command -v "$GCLUSTER_SHELL" >/dev/null || gcluster_install "apt:$GCLUSTER_SHELL" "dnf:${GCLUSTER_SHELL/#csh/tcsh}"
    shell=$(command -v "$GCLUSTER_SHELL")
    if ! entry=$(getent passwd "$user"); then
        # An image may have an earlier cluster's user.
        uid=${host_uid:-2000}
        gcluster_note_account "$user"
        while getent passwd "$uid" >/dev/null; do uid=$((uid + 1)); done
        ! getent group "$user" >/dev/null || group=(--gid "$user")
        useradd --uid "$uid" "${group[@]}" --no-create-home --no-log-init --shell "$shell" --password '*' "$user"
        entry=$(getent passwd "$user")
    fi
    IFS=: read -ra account <<<"$entry"
    uid=${account[2]} home=${account[5]}
    ((uid >= 1000)) || gcluster_fail "$user is one of the image's system accounts; choose another \`user\`"
    if is_ours "$user"; then
        [[ ${account[6]} == "$shell" ]] || usermod --shell "$shell" "$user"
        _gcluster_put /etc/sudoers.d/gcluster-user 337 <<<"$user ALL=(ALL) NOPASSWD:ALL"
        ! $GCLUSTER_OWNS_HOME || gcluster_note_home "$uid" "$home"
    fi
    # A worker leaves a shared home alone: it may be a mount whose server is down.
    if $GCLUSTER_OWNS_HOME && is_ours "$user" && [[ ! -d $home || ! $(ls -A "$home") ]]; then
        mkdir -p "$home"
        # The next start will not find it empty, so it gets its owner even if this fails.
        cp -a /etc/skel/. "$home" || copied=false
        chown -R "$user:" "$home"
        chmod 750 "$home"
        $copied || gcluster_fail "cannot copy /etc/skel to $home"
    fi
    IFS= read -r -d '' key <$trust/id/root || true
    _gcluster_holds "$trust/id/$user" "$key" || install -m 600 -o "$user" $trust/id/root "$trust/id/$user"
    for user in root "$user"; do
        _gcluster_put "$trust/authorized_keys/$user" <<<"$GCLUSTER_LOGIN_KEY"$'\n'"$GCLUSTER_CLUSTER_KEY"
    done
}

install_boot_service() {
    _gcluster_put /etc/systemd/system/gcluster-boot.service <<END
[Unit]
Description=GPU device files, scratch space and host names for gcluster
After=local-fs.target systemd-modules-load.service dlami-nvme.service
Before=slurmd.service gridengine-exec.service

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=300
ExecStart=$here/on-boot

[Install]
WantedBy=multi-user.target
END
    ln -sf ../gcluster-boot.service /etc/systemd/system/multi-user.target.wants/
}

await_spot_notice() {
    [[ $GCLUSTER_ENDS ]] || { $GCLUSTER_IS_SPOT && { gcluster_has_metadata_service || gcluster_is_on_google; }; } || return 0
    command -v curl >/dev/null || gcluster_install curl
    _gcluster_put /etc/systemd/system/gcluster-notice.service <<END
[Unit]
Description=Drains this node when its spot notice comes
[Service]
EnvironmentFile=-/etc/environment
ExecStart=$here/notice await $GCLUSTER_ENDS
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
    ln -sf ../gcluster-notice.service /etc/systemd/system/multi-user.target.wants/
    systemctl start --no-block gcluster-notice.service
}

# What the image would otherwise do to running work.
protect_jobs() {
    local gcluster_changed=
    # By default, a user's last logout deletes the shared memory of their jobs.
    _gcluster_put /etc/systemd/logind.conf.d/zz-gcluster.conf <<<$'[Login]\nRemoveIPC=no'
    [[ ! $gcluster_changed ]] || systemctl kill --signal HUP systemd-logind.service 2>/dev/null || true
    ! gcluster_is_existing_host || return 0
    # On Ubuntu, automatic updates restart the services that use an updated library.
    # shellcheck disable=SC2016 # Perl
    _gcluster_put /etc/needrestart/conf.d/zz-gcluster.conf <<<'$nrconf{restart} = "l";'
    [[ ! -e /etc/profile.d/dlami.sh && ! -e /etc/profile.d/nccl_env.sh ]] || "$here/clean-profile"
}

report() {
    local cpus cores memory_kb limit file line
    local -A siblings=()
    cpus=$(nproc)
    for file in /sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list; do
        ! read -r line 2>/dev/null <"$file" || siblings[$line]=
    done
    cores=${#siblings[@]}
    ((cores > 0 && cores < cpus)) || cores=$cpus
    read -r _ memory_kb _ </proc/meminfo
    # A container's share may be less than the machine's memory.
    if [[ -r /sys/fs/cgroup/memory.max ]] && read -r limit </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
        ((limit / 1024 > memory_kb)) || memory_kb=$((limit / 1024))
    fi
    printf '@gcluster %s\n' "cpus=$cpus" "cores=$cores" "memory_mb=$((memory_kb / 1024))" "uid=$uid" "home=$home"
    _gcluster_report_baked
}

mapfile -t limits <<<"$GCLUSTER_LIMITS"
"$here/guard" set "${limits[@]}"
replace_boot_key
await_permanent_key &
proof=$!
name_node
make_user
install_boot_service
await_spot_notice
protect_jobs
! $GCLUSTER_HAS_REAL_GPUS || command -v python3 >/dev/null || gcluster_install python3
"$here/scratch"
"$here/devices"
"$here/probe-gpus"
wait $proof
report
