# shellcheck shell=bash
# Prints id|state|status|time|nodes|reason|name for each job. The queue comes last, and is the more recent.
sacct --noheader --allocations --allusers --parsable2 --starttime 1970-01-02 \
    --format jobid,state,exitcode,elapsed,nodelist,reason,jobname | grep -vE '^[^|]*\|(PENDING|RUNNING)\|' || true
squeue --noheader --all --format '%i|%T||%M|%N|%r|%j'
