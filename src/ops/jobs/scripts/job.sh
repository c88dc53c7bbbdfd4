# shellcheck shell=bash disable=SC2154 # `run` puts $command, $variables, $label and $is_launcher above
# The batch script of every job that `run` submits.
log=$HOME/.gcluster/logs/${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}.log
mapfile -t nodes < <(scontrol show hostnames)
[[ ! $label ]] || scontrol update "JobId=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" "JobName=${label//[^[:alnum:] =.+_-]/_}"
((${SLURM_RESTART_COUNT:-0} == 0)) || echo "gcluster: the job was requeued, and starts again on ${nodes[*]}"

# The command decides what a notice means for it, and this script must outlast that.
trap : TERM

# NFS would otherwise keep the log on this node for half a minute, or lose it with the node.
while sleep 1; do sync --data "$log"; done &>/dev/null &

gpus=${SLURM_GPUS_ON_NODE:-$(tr , '\n' <<<"${CUDA_VISIBLE_DEVICES-}" | grep -c '^[0-9]')}
# Slurm exports this node's name, which the other nodes would take for their own.
export -n HOSTNAME
export PYTHONUNBUFFERED=1 GCLUSTER_GPUS=$gpus NNODES=${#nodes[@]} MASTER_ADDR=${nodes[0]}
# torchrun would kill its ranks 30 s after a spot notice, though Slurm gives them 100.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-95}
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$NNODES PET_NPROC_PER_NODE=$((gpus ? gpus : 1)) PET_MASTER_ADDR=$MASTER_ADDR PET_MASTER_PORT=$MASTER_PORT

if ((NNODES == 1)) || $is_launcher; then
    env NODE_RANK=0 "${variables[@]}" "${command[@]}"
    status=$?
else
    # shellcheck disable=SC2016 # expanded on each node
    on_node='export NODE_RANK=$SLURM_NODEID PET_NODE_RANK=$SLURM_NODEID RANK=$SLURM_NODEID WORLD_SIZE=$NNODES LOCAL_RANK=0; exec env "$@"'
    srun --ntasks-per-node=1 --kill-on-bad-exit bash -c "$on_node" gcluster "${variables[@]}" "${command[@]}"
    status=$?
fi

# The other ranks can notice a lost node, and fail, before Slurm does.
((status == 0)) || for node in "${nodes[@]:1}"; do
    timeout 5 bash -c ": </dev/tcp/$node/22" 2>/dev/null && continue
    echo "gcluster: $node is lost, so the job is requeued"
    scontrol requeue "$SLURM_JOB_ID" && sleep 60
    break
done
exit "$status"
