#!/bin/bash
# Reports the master's events, and with GCLUSTER_SECONDS its jobs, for which it waits that long for Slurm.
set -uo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
events=/var/lib/gcluster/events
report() { awk -v name="$1" '{ printf "@gcluster %s.%07d=%s\n", name, NR, $0 }'; }

[[ ! -e $events ]] || echo "@gcluster has_events=true"
[[ ! -e $events/history.jsonl ]] || tail -n 10000 $events/history.jsonl | report event
[[ ! -e $events/undelivered ]] || echo "@gcluster undelivered=$(stat -c %Y $events/undelivered) $(<$events/undelivered)"
[[ $GCLUSTER_SECONDS && -e /etc/slurm/slurm.conf ]] || exit 0
echo "@gcluster has_slurm=true"
((GCLUSTER_SECONDS == 0)) || gcluster_await "$GCLUSTER_SECONDS" sacct --noheader --allocations --format jobid || exit

! squeue --noheader --all --format %k | grep '^gcluster-deadline ' >/dev/null || echo "@gcluster has_due_job=true"

# The history lags the queue, so a job that has just ended could be in neither.
for _ in {1..20}; do
    ended=$(squeue --noheader --all --array --states completed,failed --format %i)
    history=$(sacct --noheader --allocations --allusers --parsable2 --starttime 1970-01-02 \
        --format jobid,state,exitcode,elapsed,nodelist,reason,jobname | sed -E '/^[^|]*\|(PENDING|RUNNING)\|/d; s/\|/||/6')
    if [[ ! $ended ]] || ! grep -qvxFf <(cut -d'|' -f1 <<<"$history") <<<"$ended"; then break; fi
    sleep 0.5
done

# id|state|status|time|nodes|reason|requeues|name. The queue comes last, and is the more recent.
{
    [[ ! $history ]] || while IFS='|' read -r id state code rest; do
        [[ $state != FAILED || ! $(compgen -G "/home/*/.gcluster/logs/$id.over127") ]] || code=$((${code%:*} | 128)):0
        echo "$id|$state|$code|$rest"
    done <<<"$history"
    squeue --noheader --all --Format 'JobArrayID:|,State:||,TimeUsed:|,NodeList:|,Reason:|,RestartCnt:|,Name:'
} | report job
