#!/bin/bash
# Reports the job that `run --deadline` has submitted, while it is in the queue.
[[ -e /etc/slurm/slurm.conf ]] || exit 0
IFS='|' read -r job state user comment < <(timeout 30 squeue --noheader --all --sort i --states pending,running,completing \
    --format '%i|%T|%u|%k' | grep -E '^[0-9]+\|[^|]*\|[^|]*\|gcluster-deadline ') || exit 0
runs=$(timeout 30 sacct --noheader --allocations --allusers --duplicates --parsable2 --jobs "$job" --format elapsedraw | grep -vx 0)
progress=$(timeout 5 head -c 100 "$(getent passwd "$user" | cut -d: -f6)/.gcluster/logs/$job.progress" 2>/dev/null)
printf '@gcluster %s\n' "job=$job" "state=$state" "comment=$comment" "runs=${runs//$'\n'/ }" "progress=${progress%%$'\n'*}" \
    "tries=$(cat "/var/lib/gcluster/events/tries.$job" 2>/dev/null)"
