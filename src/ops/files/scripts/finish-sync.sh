# shellcheck shell=bash
# Notes where a folder's files are from. If any has changed, prints the jobs in the queue that use the folder.
# Arguments: the folder, where they are from, and whether any has changed.
cd -- "$1" || exit
folder=$(pwd -P) logs=$HOME/.gcluster/logs
mkdir -p "$HOME/.gcluster/synced"
printf %s "$2" >"$HOME/.gcluster/synced/$(sha256sum <<<"$folder" | cut -c-32)"
$3 && [[ -e /etc/slurm/slurm.conf ]] || exit 0
queue=$(timeout 10 squeue --noheader --all --sort i --states pending,configuring,running,suspended --format $'%F\x1f%T\x1f%Z\x1f%j') ||
    { echo "Slurm does not answer, so jobs may be using the files that have changed" >&2 && exit 0; }

declare -A states
while IFS=$'\x1f' read -r job state start name; do
    # A job that starts above the folder uses it only if its command names it.
    [[ $start/ == "$folder"/* || ($folder == "$start"/* && $name == *"${folder#"$start"/}"/*) ]] || continue
    [[ $start != */.gcluster/snapshots/* || $folder == */.gcluster/snapshots/* ]] || continue
    [[ $state == PENDING ]] && state=waiting || state=running
    [[ ${states[$job]-$state} == "$state" ]] || state="running and waiting"
    states[$job]=$state
done <<<"$queue"
for job in "${!states[@]}"; do
    [[ ! -d $logs ]] || echo "$EPOCHSECONDS" >>"$logs/$job.synced"
    echo "job $job (${states[$job]})"
done | sort -V
