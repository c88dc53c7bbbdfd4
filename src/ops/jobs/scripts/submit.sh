# shellcheck shell=bash
# Submits the job script on stdin, and prints the job's id. Arguments: its folder, then those of sbatch.
[[ -d $1 ]] || refuse "the master has no folder ${1#./}"
mkdir -p .gcluster/logs
set -a
# shellcheck disable=SC1091
[[ ! -e /etc/environment ]] || source /etc/environment
cd -- "$1" || exit
pattern=%j
[[ $* != *--array=* ]] || pattern=%A_%a
exec sbatch --parsable --requeue --open-mode=append --output="$HOME/.gcluster/logs/$pattern.log" "${@:2}"
