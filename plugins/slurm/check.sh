#!/bin/bash
# Waits for every node to register, then runs real jobs on all of them.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

nodes=$(awk '$3 == "true" { print $1 }' "$GCLUSTER_NODES_FILE" | sort)
[[ $nodes ]] || exit 0
of_members() { sinfo --noheader --nodes "${nodes//$'\n'/,}" "$@"; }
has_jobs() { squeue --noheader --all --states running,suspended,completing,configuring,pending --format '%j %r' | grep -vE '^gcluster-check |JobHeld' >/dev/null; }

all_registered() {
    local absent
    absent=$(of_members --Node --format '%N %t %E' | awk '$2 ~ /^(unk|down|inval)|\*$/') || return
    [[ ! $absent ]] || gcluster_fail "these nodes have not joined Slurm; see /var/log/slurm on them:" "$absent"
}

# A job that someone submits meanwhile can keep the test jobs waiting.
trap '(($? == 0)) || { [[ ${is_testing-} ]] && has_jobs && exit 0; }' EXIT

# run NODES SRUN_ARGUMENT...
run() { srun --job-name gcluster-check --immediate=60 --time 5 --chdir / --nodelist "$1" --ntasks-per-node 1 "${@:2}"; }

# Slurm holds a requeued job for cred_expire, however soon its nodes are back.
release_requeued() {
    local job restarts eligible
    SLURM_TIME_FORMAT=%s squeue --noheader --me --array --states pending --Format 'JobArrayID: ,RestartCnt: ,EligibleTime:' |
        while read -r job restarts eligible; do
            [[ $restarts != 0 && $eligible =~ ^[0-9]+$ ]] || continue
            ((eligible <= EPOCHSECONDS || eligible > EPOCHSECONDS + 61)) || scontrol update "JobId=$job" StartTime=now || true
        done
}

gcluster_await 180 all_registered
release_requeued
gcluster_await 60 sacct --noheader --allocations --name gcluster-check --format jobid
drained=$(of_members --states drain,reserved,maint --format %N)
faulty=$(of_members --Node --states drain --format '%N %u %E' | awk '$2 == "slurm" && $3 != "gcluster:"')
[[ ! $faulty ]] || gcluster_fail "Slurm has found fault with these nodes:" "$faulty"
[[ ! $drained ]] || gcluster_warn "Slurm starts no job on $drained; \`sinfo -R\` says why"
if [[ $drained ]] || has_jobs; then
    echo "all nodes are registered; the test jobs are left out, since they would wait"
    exit 0
fi

is_testing=true
found=$(run "${nodes//$'\n'/,}" printenv SLURMD_NODENAME | sort)
[[ $found == "$nodes" ]] || gcluster_fail "srun should have used:" "$nodes" "but it used:" "$found"

with_gpus=$(awk '$3 == "true" && $4 > 0 { print $1 }' "$GCLUSTER_NODES_FILE" | paste -sd,)
if [[ $with_gpus ]]; then
    # shellcheck disable=SC2016 # expanded in the job
    run "$with_gpus" --gres gpu:1 bash -c 'echo "$HOSTNAME got GPU $CUDA_VISIBLE_DEVICES"; [[ $CUDA_VISIBLE_DEVICES =~ ^([0-9]+|GPU-[^,]+)$ ]]'
fi

# The mpi plugin leaves this program.
if [[ -x /usr/local/lib/gcluster/mpi-ranks ]]; then
    mapfile -t pmix < <(grep '^PMIX_' /etc/environment)
    ranks=$(run "${nodes//$'\n'/,}" env "${pmix[@]}" /usr/local/lib/gcluster/mpi-ranks) || gcluster_fail "srun cannot run an MPI program"
    [[ $ranks == *" of $(wc -l <<<"$nodes") on "* ]] || gcluster_fail "srun's MPI ranks did not find each other:" "$ranks"
    echo "$ranks"
fi
