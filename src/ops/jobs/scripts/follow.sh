# shellcheck shell=bash
# Sends a job's logs, and then how it ended. Arguments: the job or nothing for the latest, and whether to wait. Each part is a line:
# `job ID`, `record JSON`, `queue STATE REASON`, `note TEXT`, `end ID|STATE|STATUS`, or `log ID BYTES` and those bytes.
shopt -s nullglob
job=$1 follows=$2 us=$'\x1f' patterns='' tasks='' lacks_folder=false pause_ms=20
declare -A sent task_of
mkdir -p .gcluster/logs
cd .gcluster/logs || exit
[[ $job ]] || job=$({
    squeue --noheader --me --states all --format '%F|%j' && printf '%s\n' *.log
    sacct --noheader --allocations --parsable2 --starttime 1970-01-02 --format jobid,jobname || true
} | sed '/|gcluster-check$/d; s/[_.|].*//' | sort -n | tail -n 1)
[[ $job ]] || refuse "no job has been run" "\`gcluster run -- COMMAND\` runs one"

# pause MOST_MS: a little longer each time, so that a short job is not kept waiting.
pause() {
    pause_ms=$((pause_ms + pause_ms / 10 < $1 ? pause_ms + pause_ms / 10 : $1))
    sleep "${pause_ms}e-3"
}

# Fails while Slurm is restarting.
queued() { squeue --noheader --all --array "$@" --format '%i %T %r' | awk -v job="$job" '$1 == job || index($1, job "_") == 1'; }
history() { sacct --noheader --allocations --parsable2 --jobs "$job" --format jobid,state,exitcode; }

# Sets `file` to the name that sbatch makes of this pattern, for the task that was last read.
expand() {
    local rest=$1 value
    file=
    while [[ $rest =~ ^([^%]*)%([0-9]*)(.)(.*)$ ]]; do
        file+=${BASH_REMATCH[1]} rest=${BASH_REMATCH[4]}
        case ${BASH_REMATCH[3]} in
        A) value=$whole ;;
        a) [[ $id == *_* ]] && value=${id#*_} || value=4294967294 ;;
        j | J) value=$number ;;
        n | t) value=0 ;;
        N) value=$(scontrol show hostnames "$nodes" | sed -n 1p) ;;
        s) value="batch" ;;
        u) value=$user ;;
        x) value=$name ;;
        *) value=${BASH_REMATCH[3]} ;;
        esac
        [[ ${BASH_REMATCH[3]} != [AajJnt] ]] || printf -v value "%0${BASH_REMATCH[2]}d" "$value"
        file+=$value
    done
    file+=$rest
    [[ $file == /* ]] || file=$folder/$file
}

# Of a job that is not `run`'s. Slurm soon forgets where its output went, so the master's events keep that.
find_other_logs() {
    local out err pattern file id number nodes user folder name
    lacks_folder=false
    [[ $patterns ]] || patterns=$({
        squeue --noheader --all --states all --Format "ArrayJobID:$us,STDOUT:$us,STDERR:" || true
        cat /var/lib/gcluster/events/outputs 2>/dev/null || true
    } | awk -F"$us" -v job="$whole" '$1 == job && !seen++')
    IFS=$us read -r _ out err <<<"$patterns"
    tasks=$(sacct --noheader --allocations --parsable2 --delimiter "$us" --jobs "$job" --format jobid,jobidraw,nodelist,user,workdir,jobname) || return 0
    while IFS=$us read -r id number nodes user folder name; do
        [[ $nodes && $nodes != None* ]] || continue
        # The history can learn of a short job's end some seconds before its start, which names the folder.
        [[ $folder ]] || { lacks_folder=true && continue; }
        [[ $err && $err != N/A ]] || err=$out
        for pattern in "$out" "$err"; do
            [[ $pattern && ! $pattern =~ /slurm-${whole}(_[0-9]+)?\.out$ ]] || pattern=slurm-$id.out
            expand "$pattern"
            task_of[${file#"$HOME/.gcluster/logs/"}]=$id
        done
    done <<<"$tasks"
}

send_logs() {
    local size file
    [[ -e $whole.json ]] || find_other_logs
    for file in "$job".lo[g] "$job"_*.log; do task_of[$file]=${file%.log}; done
    while IFS=' ' read -rd '' size file; do
        # Without --open-mode=append, a requeue empties it.
        ((size >= ${sent[$file]-0})) || sent[$file]=0
        size=$((size - ${sent[$file]-0}))
        [[ $size -gt 0 && -f $file && -r $file ]] || continue
        echo "log ${task_of[$file]} $size"
        # Padded, since the count must hold even if the file is cut meanwhile.
        { dd if="$file" iflag=skip_bytes,count_bytes skip="${sent[$file]-0}" count="$size" bs=64K status=none || true; yes ''; } |
            head -c "$size" || true
        sent[$file]=$((${sent[$file]-0} + size))
    done < <(for file in "${!task_of[@]}"; do printf '%s %s\0' "${task_of[$file]}" "$file"; done |
        sort -zV | cut -z -d' ' -f2- | xargs -0r stat --dereference --printf '%s %n\0' -- 2>/dev/null)
}

send_all_logs() {
    for _ in {1..60}; do
        send_logs
        $lacks_folder || break
        sleep 0.5
    done
}

explain_silence() {
    local file
    for file in "${!task_of[@]}"; do [[ ! -f $file || ! -r $file ]] || return 0; done
    if grep -qsF '"has_terminal":true' "$whole.json"; then
        echo "note job $job was interactive, so its output went to the terminal alone"
    elif [[ ${file-} ]]; then
        echo "note the output of job $job should be in ${file//$'\n'/ }, which the master cannot read; that of srun and salloc goes to their terminal"
    fi
}

known=$(queued --states all) || true
[[ $known ]] || known=$(history) || true
[[ $known ]] || refuse "there is no job $job" "\`gcluster jobs\` lists them"
# A task also has a number of its own, as in $SLURM_JOB_ID.
[[ $known == "${job%_*}"[\ _\|]* ]] || job=${known%%|*}
whole=${job%_*}
echo "job $job"
[[ ! -e $whole.json ]] || echo "record $(<"$whole.json")"
while $follows; do
    states=$(queued) || states="? UNKNOWN Slurm does not answer"
    send_logs
    [[ $states ]] || break
    awk '{ $1 = "" } NR == 1 || $2 == "RUNNING" { said = $0 } END { print "queue" said }' <<<"$states"
    if [[ $states == *RUNNING* ]]; then pause 1000; else pause 2000; fi
done
$follows || { send_all_logs; explain_silence; exit 0; }

# The history lags the queue.
recent=$(squeue --noheader --all --states all --format %i | grep -E "^$job(_[0-9]+)?\$") || true
is_whole() {
    [[ $ends && ! $ends =~ \|(PENDING|RUNNING|REQUEUED|COMPLETING)\| ]] &&
        { [[ ! $recent ]] || ! grep -qvxFf <(cut -d'|' -f1 <<<"$ends") <<<"$recent"; }
}
pause_ms=20 deadline=$((SECONDS + 60))
until { ends=$(history) && is_whole; } || ((SECONDS > deadline)); do pause 500; done
send_all_logs
explain_silence
while IFS='|' read -r id state code; do
    [[ $state != FAILED || ! -e $id.over127 ]] || code=$((${code%:*} | 128)):0
    echo "end $id|$state|$code"
done <<<"$ends"
