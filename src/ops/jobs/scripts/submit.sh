# shellcheck shell=bash
# Submits a job, and prints its id. Its record is the first line of stdin, and its script is the rest.
# Arguments: its folder, its secrets' file if any, the submission's id, the jobs to wait for, its log's name, and Slurm's flags.
# With no log, the job is interactive, and this leaves the script that starts it.
folder=$1 secrets_file=$2 submission=$3 after=$4 log=$5 flags=("${@:6}") logs=$HOME/.gcluster/logs
[[ -d $folder ]] || refuse "the master has no folder ${folder#./}"
mkdir -p "$logs"

# Slurm forgets a job five minutes after its end, and then refuses to wait for it.
waits=
for other in $after; do
    states=$(squeue --noheader --all --array --states all --format '%i %T' | awk -v job="$other" '$1 == job || index($1, job "_") == 1 { print $2 }')
    states+=$'\n'$(sacct --noheader --allocations --parsable2 --jobs "$other" --format state | grep -vE '^(PENDING|RUNNING|REQUEUED)' || true)
    [[ $states == *[A-Z]* ]] || refuse "there is no job $other to wait for" "\`gcluster jobs\` lists them"
    if grep -qE '^(FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY)' <<<"$states"; then
        refuse "job $other has not succeeded, so a job that waits for that would never start" "\`gcluster jobs $other\` says why"
    fi
    ! grep -qvE '^(COMPLETED)?$' <<<"$states" || waits+=:$other
done
[[ ! $waits ]] || flags=("--dependency=afterok$waits" "${flags[@]}")

note_job() {
    mv "$logs/$submission.record" "$logs/$1.json"
    # They are deleted once that job has ended.
    [[ ! $secrets_file ]] || echo "$1" >"${secrets_file%.env}.job"
}

# shellcheck disable=SC2317 # it is run from the script that is left
start_interactive() {
    if [[ ${1-} != granted ]]; then
        trap 'rm -f "$logs/$submission".{record,sh,start}' EXIT
        cd -- "$folder" && salloc "${flags[@]}" bash "$logs/$submission.start" granted
    else
        note_job "$SLURM_JOB_ID" && exec srun --interactive --preserve-env --pty bash "$logs/$submission.sh"
    fi
}

IFS= read -r record
(umask 077 && printf '%s\n' "$record" >"$logs/$submission.record")
if [[ ! $log ]]; then
    (umask 077 && cat >"$logs/$submission.sh")
    { declare -p folder secrets_file submission flags logs && declare -f note_job start_interactive && echo 'start_interactive "$@"'; } >"$logs/$submission.start"
    exit
fi

trap 'rm -f "$logs/$submission.record"' EXIT
set -a
# shellcheck disable=SC1091
[[ ! -e /etc/environment ]] || source /etc/environment
set +a
cd -- "$folder" || exit
job=$(sbatch --parsable --requeue ${waits:+--kill-on-invalid-dep=yes} --open-mode=append --output="$logs/$log" "${flags[@]}")
note_job "${job%;*}"
echo "${job%;*}"
