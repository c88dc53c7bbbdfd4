# shellcheck shell=bash
# Submits the job script on stdin, and prints the job's id. Arguments: its folder, its secrets' file if any, then those of sbatch.
[[ -d $1 ]] || refuse "the master has no folder ${1#./}"
mkdir -p .gcluster/logs
set -a
# shellcheck disable=SC1091
[[ ! -e /etc/environment ]] || source /etc/environment
cd -- "$1" || exit
pattern=%j
[[ $* != *--array=* ]] || pattern=%A_%a
job=$(sbatch --parsable --requeue --open-mode=append --output="$HOME/.gcluster/logs/$pattern.log" "${@:3}")
# They are deleted once that job has ended.
[[ ! $2 ]] || echo "${job%;*}" >"${2%.env}.job"
echo "${job%;*}"
