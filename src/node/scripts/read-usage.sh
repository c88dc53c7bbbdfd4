#!/bin/bash
# Reports how much of this node's processors, memory and disk is in use, and by which jobs.
node=
# shellcheck disable=SC1091
source /etc/gcluster/node
# In a container, /proc/stat is the whole machine's.
microseconds_used() {
    read -r _ "$1" 2>/dev/null </sys/fs/cgroup/cpu.stat ||
        read -r "$1" < <(awk '/^cpu / { printf "%.0f\n", ($2 + $3 + $4) * 1e4 }' /proc/stat)
}

before=0 after=0 began=${EPOCHREALTIME//[^0-9]/}
microseconds_used before
sleep 0.5
microseconds_used after
percent=$(((after - before) * 100 / (${EPOCHREALTIME//[^0-9]/} - began) / $(nproc)))
echo "@gcluster cpu_percent=$((percent > 100 ? 100 : percent))"
awk '{ kb[$1] = $2 } END { printf "@gcluster memory_kb=%d %d\n", kb["MemTotal:"] - kb["MemAvailable:"], kb["MemTotal:"] }' /proc/meminfo
df -Pk / | awk 'END { printf "@gcluster disk_kb=%.0f %.0f\n", $3, $3 + $4 }'
[[ -e /etc/slurm/slurm.conf ]] || exit 0
echo "@gcluster jobs=$(timeout 3 squeue --noheader --all --states running --nodelist "$node" --format %i 2>/dev/null | xargs)"
[[ $node != master ]] || echo "@gcluster waiting=$(timeout 3 squeue --noheader --all --array --states pending --format %i | wc -l)"
