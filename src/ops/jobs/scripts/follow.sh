# shellcheck shell=bash
# Sends a job's logs, and then how it ended. Arguments: the job or nothing for the latest, and whether to wait.
# Each part is a line: `job ID`, `queue STATE REASON`, `end ID|STATE|STATUS`, or `log ID BYTES` and those bytes.
shopt -s nullglob
job=$1 follows=$2
declare -A sent
mkdir -p .gcluster/logs
cd .gcluster/logs || exit
[[ $job ]] || job=$({ squeue --noheader --me --format %F && printf '%s\n' *.log; } | sed 's/[_.].*//' | sort -n | tail -n 1)
[[ $job ]] || refuse "no job has been run" "\`gcluster run -- COMMAND\` runs one"

# Fails while Slurm is restarting.
queued() { squeue --noheader --all --array --format '%i %T %r' | awk -v job="$job" '$1 == job || index($1, job "_") == 1'; }
history() { sacct --noheader --allocations --parsable2 --jobs "$job" --format jobid,state,exitcode; }

send_logs() {
    local size file files=("$job".lo[g] "$job"_*.log)
    ((${#files[@]})) || return 0
    while read -r size file; do
        ((size > ${sent[$file]-0})) || continue
        size=$((size - ${sent[$file]-0}))
        echo "log ${file%.log} $size"
        # Padded, since the count must hold even if the file is cut meanwhile.
        { dd if="$file" iflag=skip_bytes,count_bytes skip="${sent[$file]-0}" count="$size" bs=64K status=none || true; yes ''; } |
            head -c "$size" || true
        sent[$file]=$((${sent[$file]-0} + size))
    done < <(stat -c '%s %n' "${files[@]}" | sort -k2V)
}

[[ $(queued) || $(history) ]] || refuse "there is no job $job" "\`gcluster jobs\` lists them"
echo "job $job"
while $follows; do
    states=$(queued) || states="? UNKNOWN Slurm does not answer"
    send_logs
    [[ $states ]] || break
    awk '{ $1 = "" } NR == 1 || $2 == "RUNNING" { said = $0 } END { print "queue" said }' <<<"$states"
    if [[ $states == *RUNNING* ]]; then sleep 1; else sleep 2; fi
done
send_logs
$follows || exit 0

# The history lags the queue.
recent=$(squeue --noheader --all --states all --format %i | grep -E "^$job(_[0-9]+)?\$") || true
is_whole() {
    [[ $ends && ! $ends =~ \|(PENDING|RUNNING|REQUEUED|COMPLETING)\| ]] &&
        { [[ ! $recent ]] || ! grep -qvxFf <(cut -d'|' -f1 <<<"$ends") <<<"$recent"; }
}
for _ in {1..120}; do
    ends=$(history) && is_whole && break
    sleep 0.5
done
while IFS='|' read -r id state code; do
    [[ $state != FAILED || ! -e $id.over127 ]] || code=$((${code%:*} | 128)):0
    echo "end $id|$state|$code"
done <<<"$ends"
