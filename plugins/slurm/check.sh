#!/bin/bash
# Waits for every node to register, then runs real jobs on all of them.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

all_registered() {
    local absent
    absent=$(sinfo --noheader --Node --format '%N %t %u %E' | awk '$2 ~ /^(unk|down|inval)|\*$/ || $3 == "slurm"') || return
    [[ ! $absent ]] || gcluster_fail "these nodes have not joined Slurm; see /var/log/slurm on them:" "$absent"
}

# run NODES SRUN_ARGUMENT...
run() { srun --job-name gcluster-check --immediate=120 --time 5 --chdir / --nodelist "$1" --ntasks-per-node 1 "${@:2}"; }

gcluster_await 180 all_registered
gcluster_await 60 sacct --noheader --allocations --name gcluster-check --format jobid
drained=$(sinfo --noheader --states drain,reserved,maint --format %N)
[[ ! $drained ]] || gcluster_warn "Slurm starts no job on $drained; \`sinfo -R\` says why"
if [[ $drained || $(squeue --noheader --all --states running,suspended,completing) ]]; then
    echo "all nodes are registered; the test jobs are left out, since they would wait"
    exit 0
fi

nodes=$(awk '$3 == "true" { print $1 }' "$GCLUSTER_NODES_FILE" | sort)
found=$(run "${nodes//$'\n'/,}" hostname | sort)
[[ $found == "$nodes" ]] || gcluster_fail "srun should have used:" "$nodes" "but it used:" "$found"

with_gpus=$(awk '$3 == "true" && $4 > 0 { print $1 }' "$GCLUSTER_NODES_FILE" | paste -sd,)
if [[ $with_gpus ]]; then
    # shellcheck disable=SC2016 # expanded in the job
    run "$with_gpus" --gres gpu:1 bash -c 'echo "$HOSTNAME got GPU $CUDA_VISIBLE_DEVICES"; [[ $CUDA_VISIBLE_DEVICES =~ ^[0-9]+$ ]]'
fi

# The mpi plugin leaves this program.
if [[ -x /usr/local/lib/gcluster/mpi-ranks ]]; then
    ranks=$(run "${nodes//$'\n'/,}" /usr/local/lib/gcluster/mpi-ranks) || gcluster_fail "srun cannot run an MPI program"
    [[ $ranks == *" of $(wc -l <<<"$nodes") on "* ]] || gcluster_fail "srun's MPI ranks did not find each other:" "$ranks"
    echo "$ranks"
fi
