#!/bin/bash
# Waits for every node to report, then runs a real job on each.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# A queue's sixth column holds its states.
queues() { qstat -f -u nobody -q all.q | awk '/^all\.q@/ { print substr($1, 7), $6 }'; }

all_reporting() {
    local absent
    absent=$(queues | awk '$2 ~ /u/ { print $1 }') || return
    [[ ! $absent ]] || gcluster_fail "these nodes have not joined Grid Engine:" "$absent"
}

grep -q ' true ' "$GCLUSTER_NODES_FILE" || exit 0
gcluster_await 180 all_reporting
closed=$(queues | awk '$2 { print $1 }' | xargs)
[[ ! $closed ]] || gcluster_warn "Grid Engine starts no job on $closed; \`qstat -f -explain E\` says why"
if [[ $closed || $(qstat -u '*' -s rsp) ]]; then
    echo "all nodes report; the test jobs are left out, since they would wait"
    exit 0
fi

jobs=()
trap 'qdel gcluster-check &>/dev/null || true' EXIT
while read -r node _ runs_jobs gpus _; do
    $runs_jobs || continue
    # shellcheck disable=SC2016 # expanded in the job
    timeout 300 qsub -sync y -N gcluster-check -q "all.q@$node" -l "gpu=$((gpus > 0))" -wd / -j y -o /dev/null \
        <<<'((! '"$gpus"')) || [[ $CUDA_VISIBLE_DEVICES =~ ^[0-9]+$ ]]' &
    jobs+=("$! $node")
    # Each waiting qsub takes one of the master's event clients.
    ((${#jobs[@]} % 32)) || sleep 5
done <"$GCLUSTER_NODES_FILE"
for job in "${jobs[@]}"; do
    wait "${job% *}" || gcluster_fail "a test job failed on ${job#* }"
    echo "a job ran on ${job#* }"
done
