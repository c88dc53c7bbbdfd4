#!/bin/sh
# Reports all that decides whether this host can join a cluster. It changes nothing, and needs no root.
# $user is the cluster user, and $port the port of gcluster's sshd.
# shellcheck disable=SC2154
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
say() { printf '@gcluster %s=%s\n' "$1" "$(printf %s "$2" | tr '\n' '\t')"; }
has() { command -v "$1" >/dev/null; }
is_kept() { cut -f1,3 /var/lib/gcluster-host/kept 2>/dev/null | grep -qxF "$(printf '%s\t%s' "$1" "$2")"; }
runs() { cat /proc/[0-9]*/comm 2>/dev/null | grep -qxE "$1"; }
echo

# Clones share a machine id, and containers a boot id.
say machine "$(cat /proc/sys/kernel/random/boot_id) $(readlink /proc/self/ns/uts)"
say hostname "$(uname -n)"
# shellcheck disable=SC1091
[ ! -r /etc/os-release ] || (. /etc/os-release && say family "$ID $ID_LIKE" && say system "$ID $VERSION_ID")
say kernel "$(uname -s)"
lacks=
[ -d /run/systemd/system ] || lacks=systemd
# shellcheck disable=SC2016 # expanded by bash
bash -c '((BASH_VERSINFO >= 5))' 2>/dev/null || lacks="$lacks bash-5"
for program in sshd ssh ip pgrep flock useradd; do has $program || lacks="$lacks $program"; done
say lacks "$lacks"
say selinux "$(getenforce 2>/dev/null)"
say login "$(id -un)"
has sudo && say sudo true

say addresses "$(ip -o -4 address show up scope global 2>/dev/null |
    awk '$2 !~ /^(lo$|docker|br-|virbr|veth|cni|flannel|lx[cd]br)/ { sub("/.*", "", $4); print $4 }')"
say all_addresses "$(ip -o -4 address show 2>/dev/null | awk '{ sub("/.*", "", $4); print $4 }')"
say dialled "$(echo "$SSH_CONNECTION" | cut -d' ' -f3)"
say named "$(awk '/^# BEGIN gcluster/, /^# END gcluster/ { next } { sub("#.*", "") }
    { for (i = 2; i <= NF; i++) if ($i ~ /^(master|node[0-9][0-9][0-9])$/) print $i, $1 }' /etc/hosts)"
! ss -Hltn "sport = :$port" 2>/dev/null | grep -q . || say port_taken true

say account "$(getent passwd "$user")"
getent passwd gcluster-login >/dev/null && say login_account true
# shellcheck disable=SC2046 # a word for each number
say taken_ids "$({ getent passwd $(seq 2000 2255); getent group $(seq 2000 2255); } | cut -d: -f3)"
home=$(getent passwd "$user" | cut -d: -f6)
home=${home:-/home/$user}
say home "$home"
if is_kept home "$home" && [ -e "$home" ]; then
    say home_state kept
elif [ -e "$home" ] && [ "$(ls -A "$home" 2>&1)" ]; then
    say home_state full
elif [ -e "$home" ]; then
    say home_state empty
fi
say home_type "$(timeout 10 stat -f -c %T "$home" 2>/dev/null || timeout 10 stat -f -c %T "${home%/*}")"
[ ! -e /etc/gcluster/node ] || say is_node true
[ ! -e /var/lib/gcluster-host/claim/labels ] || say is_claimed true
grep -qsxF "$(printf 'account\t%s' "$user")" /var/lib/gcluster-host/claim/manifest && say account_is_ours true

if runs 'slurmd|slurmctld' || [ -e /etc/slurm/slurm.conf ] || [ -e /etc/slurm-llnl/slurm.conf ] ||
    { has slurmd && ! is_kept package slurmd; } || { has slurmctld && ! is_kept package slurmctld; }; then
    say slurm true
fi
! runs munged || say munge true
if runs 'mysqld|mariadbd' || { has mysqld && ! is_kept package mariadb-server; }; then say database true; fi

if has nvidia-smi && gpus=$(timeout 90 nvidia-smi --query-gpu=index,name --format=csv,noheader 2>&1); then
    say gpus "$gpus"
elif [ -e /proc/driver/nvidia/version ] || grep -qsx 0x10de /sys/bus/pci/devices/*/vendor; then
    say gpu_fault "${gpus:-there is no nvidia-smi}"
fi
say time "$(date +%s)"
