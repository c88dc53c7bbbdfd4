# shellcheck shell=bash
# Prints what is known of a job and its reruns, or with no argument of all jobs. Fields are split by the unit separator.
shopt -s nullglob
[[ -e /etc/slurm/slurm.conf ]] || refuse "the cluster has no Slurm, and so no job"
export SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0
job=$1 us=$'\x1f'
echo "master$us$EPOCHSECONDS$us$HOME"
awk -v OFS="$us" '{ print "node", $1, $4, $5 }' /etc/gcluster/{spare-,}nodes
for mark in .gcluster/snapshots/*/.whole; do mark=${mark%/*} && echo "snapshot$us${mark##*/}"; done
mkdir -p .gcluster/logs
cd .gcluster/logs || exit

records=(*.json) jobs=
if [[ $job ]]; then
    first=$(grep -so '"rerun_of":[0-9]*' "$job.json") || true
    first=${first#*:} first=${first:-$job}
    mapfile -t records < <(printf '%s\0' "${records[@]}" | xargs -0r grep -lsF "\"rerun_of\":$first,")
    records+=("$first.json")
    jobs=$(IFS=, && echo "${records[*]%.json}")
fi
for file in "${records[@]}"; do [[ ! -e $file ]] || echo "record$us${file%.json}$us$(<"$file")"; done
for file in *.over127; do echo "over127$us${file%.*}"; done
for file in *.synced; do sed "s/^/synced$us${file%.*}$us/" "$file"; done

# The history lags the queue, so the queue comes last. Without --jobs, since it fails for one that it has forgotten.
exec 3< <(squeue --noheader --all --array --states all --Format \
    "JobArrayID:$us,State:$us,exit_code:$us,SubmitTime:$us,StartTime:$us,EndTime:$us,NodeList:$us,tres-alloc:$us,WorkDir:$us,Command:")
queue=$!
history=$(sacct --noheader --allocations --allusers --duplicates --parsable2 --delimiter "$us" --starttime 1970-01-02 ${jobs:+--jobs "$jobs"} \
    --format jobid,state,exitcode,submit,start,end,nodelist,alloctres,workdir,submitline)
# The tasks of an array have one folder and one line, which are long. The history may not have them yet for a short job.
awk -F"$us" -v OFS="$us" -v jobs="$jobs" '
    { job = $1; sub(/_.*/, "", job) }
    NF < 10 || (jobs && !index("," jobs ",", "," job ",")) { next }
    $9 == "" { next }
    job != last { last = job; if (!(job in from)) from[job] = $9 OFS $10; print "from", from[job] }
    { print "attempt", $1, $2, $3, $4, $5, $6, $7, $8 }' - /dev/fd/3 <<<"$history"
wait "$queue"

grep -qE "$us(REQUEUED|NODE_FAIL)$us" <<<"$history" || exit 0
sacctmgr --noheader --parsable2 show event Event=Node Start=1970-01-02 Format=NodeName,TimeStart,Reason |
    sed -nE "s/^([^|]*)\|([^|]*)\|gcluster: /closed$us\1$us\2$us/p" || true
