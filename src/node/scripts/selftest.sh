#!/bin/bash
# The steps of `selftest` on one node. GCLUSTER_STEP names which.
set -euo pipefail
gpus=0 node=
# shellcheck disable=SC1091
source /etc/gcluster/node
mapfile -t nodes < <(cut -d' ' -f1 /etc/gcluster/nodes)
home=$(getent passwd "$GCLUSTER_USER" | cut -d: -f6)

fail() { echo "$1" && exit 1; }
fact() { echo "@gcluster $1=$2"; }
as_user() { runuser -u "$GCLUSTER_USER" -- "$@"; }
whether() { if "$@" &>/dev/null; then echo yes; else echo no; fi; }

step_trust() {
    local user other
    for user in root "$GCLUSTER_USER"; do
        for other in "${nodes[@]}"; do
            [[ $(runuser -u "$user" -- ssh -n -o BatchMode=yes -o StrictHostKeyChecking=yes "$other" hostname) == *"$other" ]] ||
                fail "$user on $node does not reach $other"
        done
    done
}

step_write() {
    local began=${EPOCHREALTIME/./}
    as_user dd if=/dev/zero of="$home/speed.$node" bs=1M count=128 conv=fsync status=none
    fact "writing to the home" "$((128000000 / (${EPOCHREALTIME/./} - began))) MiB/s, with all nodes writing"
    rm "$home/speed.$node"
    as_user dd of="$home/mark.$node" conv=fsync status=none <<<"$GCLUSTER_MARK"
}

step_read() {
    local other
    for other in "${nodes[@]}"; do
        [[ $(as_user cat "$home/mark.$other") == "$GCLUSTER_MARK" ]] || fail "$node does not see what $other wrote"
    done
}

# Prints the microseconds of processor time and the bytes of traffic so far.
counters() {
    awk 'NR == 1 { printf "%s ", $2 }' /sys/fs/cgroup/cpu.stat
    awk 'NR > 2 { sub(":", " ") } NR > 2 && $1 != "lo" { n += $2 + $10 } END { printf "%.0f\n", n }' /proc/net/dev
}

# variables_in BASH_FLAGS: as a shell of that kind has them after a real login.
variables_in() {
    as_user ssh -n -o BatchMode=yes "$node" "bash $1 env" 2>/dev/null | { grep -E '^(LD_LIBRARY_PATH|NCCL_NET)=' || true; } | paste -sd' '
}

step_image() {
    local cpu bytes cpu_later bytes_later kind found
    read -r cpu bytes < <(counters)
    sleep 10
    read -r cpu_later bytes_later < <(counters)
    fact "idle load" "$(((cpu_later - cpu) / 100000))% of a core and $(((bytes_later - bytes) / 10000)) KB/s, over 10 s"
    # shellcheck disable=SC1091
    fact system "$(source /etc/os-release && echo "${PRETTY_NAME-}"), Linux $(uname -r)"
    fact "free disk" "$(df -Pk / | awk 'END { printf "%.0f GB", $4 / 1048576 }')"
    fact "updates itself" "$(whether eval 'systemctl is-enabled apt-daily-upgrade.timer && apt-config dump | grep "Unattended-Upgrade \"1\""')"
    fact "runs sshguard" "$(whether systemctl is-active sshguard)"
    if ((gpus)); then
        fact "runs nvidia-persistenced" "$(whether systemctl is-active nvidia-persistenced)"
        fact "persistence mode" "$(nvidia-smi --query-gpu=persistence_mode --format=csv,noheader | sort -u | paste -sd' ')"
        fact "has NCCL" "$(whether eval 'ldconfig -p | grep libnccl.so')"
        fact "has EFA's software" "$(whether test -d /opt/amazon/efa)"
    else
        fact "has /dev/nvidiactl without a GPU" "$(whether test -e /dev/nvidiactl)"
    fi

    for kind in -lc:login -ic:interactive -c:plain; do
        found=$(variables_in "${kind%:*}")
        fact "${kind#*:} shell's libraries" "${found:-none set}"
        [[ $found != */usr/local/cuda* && $found != *gIB* ]] || fail "a ${kind#*:} shell on $node has $found"
    done
    # logind would remove it ten seconds after that last logout.
    as_user touch /dev/shm/selftest
    sleep 12
    rm /dev/shm/selftest || fail "a logout on $node deletes the user's shared memory"
    # shellcheck disable=SC2016 # Perl
    [[ ! -e /etc/needrestart/needrestart.conf ]] ||
        perl -e 'our %nrconf; do "/etc/needrestart/needrestart.conf"; exit($nrconf{restart} ne "l")' ||
        fail "updates on $node restart services"
}

step_mpi() { fact MPI "$(mpirun --version | sed -n 1p), $(realpath "$(command -v ompi_info)")"; }
step_slurm() { fact Slurm "$(sinfo --version)"; }

"step_$GCLUSTER_STEP"
