#!/bin/bash
# Closes the nodes that are leaving. The reason's prefix lets `members` open a replacement of the same name.
set -euo pipefail
nodes=$(sinfo --noheader --Node --format %N | sort -u | grep -Fxf <(tr ' ' '\n' <<<"$GCLUSTER_LEAVING") | paste -sd,) || true
[[ $nodes ]] || { scontrol ping >/dev/null && exit; }
jobs() { squeue --noheader --all --nodelist "$nodes" --states "$1" --format %A; }

scontrol update "nodename=$nodes" state=drain reason="gcluster: $GCLUSTER_REASON"
case $GCLUSTER_REASON in
loss)
    # This requeues their jobs at once, where Slurm would wait for its own timeout.
    scontrol update "nodename=$nodes" state=down reason="gcluster: $GCLUSTER_REASON"
    ;;
eviction)
    # A requeue sends SIGTERM, and SIGKILL after KillWait. A job of srun's own cannot be requeued.
    for job in $(jobs running,suspended); do scontrol requeue "$job" || scancel --signal TERM --full "$job" || true; done
    ;;
esac
[[ ! $(jobs running,suspended,configuring,completing) ]] || echo busy
