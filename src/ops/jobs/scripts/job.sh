# shellcheck shell=bash disable=SC2154 # `run` puts the variables that are not set here above
# The batch script of every job that `run` submits, and the first step of an interactive one.
log=$HOME/.gcluster/logs/${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}.log
rm -f "${log%.log}.over127"
mapfile -t nodes < <(scontrol show hostnames)
[[ ! $label ]] || scontrol update "JobId=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" "JobName=${job_name:+$job_name }${label//[^[:alnum:] =.+_-]/_}"
((${SLURM_RESTART_COUNT:-0} == 0)) || echo "gcluster: the job was requeued, and starts again on ${nodes[*]}"

# The command decides what a notice means for it, and this script must outlast that.
trap : TERM
! $has_terminal || trap : INT

# NFS would otherwise keep the log on this node for half a minute, or lose it with the node.
# Without cgroups, Slurm does not end what a script leaves behind.
$has_terminal || while sleep 1 && kill -0 $$; do sync --data "$log"; done &>/dev/null &

gpus=${SLURM_GPUS_ON_NODE:-$(tr , '\n' <<<"${CUDA_VISIBLE_DEVICES-}" | grep -c '^[0-9]')}
# Slurm exports this node's name, which the other nodes would take for their own.
export -n HOSTNAME
export PYTHONUNBUFFERED=1 GCLUSTER_GPUS=$gpus NNODES=${#nodes[@]} MASTER_ADDR=${nodes[0]}
# torchrun would kill its ranks 30 s after a spot notice, though Slurm gives them 100.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-95}
export GCLUSTER_PROGRESS_FILE=${log%.log}.progress
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$NNODES PET_NPROC_PER_NODE=$((gpus ? gpus : 1)) PET_MASTER_ADDR=$MASTER_ADDR PET_MASTER_PORT=$MASTER_PORT

# The user's variables may have any name, so this script itself never has them.
with_environment() (
    for gcluster_pair in "${gcluster_environment[@]}"; do unset -v "${gcluster_pair%%=*}" && export "${gcluster_pair?}"; done
    exec "$@"
)

# From the master's memory, anew at each start, so that Slurm stores none of them.
fetch_secrets() {
    local pair
    # shellcheck source=src/node/scripts/lib.sh
    source /usr/local/lib/gcluster/lib.sh
    while IFS= read -r -d '' pair; do
        [[ $pair ]] || return 0
        gcluster_environment+=("$pair")
    done < <(gcluster_on_master cat "$secrets_file")
    echo "gcluster: the job's secrets are gone, as they are once the master has been off; submit it again"
    exit 1
}

use_container() {
    local folders interface
    folders=$({ printf '%s\n' /scratch "$PWD" "${volumes[@]}" && findmnt --noheadings --list --types nfs,nfs4 --output TARGET; } |
        awk -v home="$HOME/" 'index($0 "/", home) != 1 && !/[,:]/ && !seen[$0]++' | paste -sd,)
    # MPI's ranks find Slurm's PMIx there.
    container=("$(command -v apptainer)" --quiet exec --bind "$folders,/var/lib/slurm/slurmd,/run/munge")
    ((gpus == 0)) || container+=(--nv)
    container+=("$HOME/$image")
    # Each rank has a user namespace of its own, and does not see this node's settings for Open MPI.
    export OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma
    interface=$(ip -o route get "$(getent ahostsv4 master | awk '{ print $1; exit }')" | sed -nE 's/.* dev ([^ ]+).*/\1/p')
    [[ ! $interface || $interface == lo ]] || export OMPI_MCA_btl_tcp_if_include=$interface
}

container=() srun=$(command -v srun) status=0
[[ ! $secrets_file ]] || fetch_secrets
if ((${#masked[@]})) && ! $has_terminal; then
    exec > >(PERL_BADLANG=0 with_environment /usr/bin/perl -e "$mask" "${masked[@]}") 2>&1
    masker=$!
fi
[[ ! $image ]] || use_container
make_command

on_each_node=("$srun" --ntasks="$NNODES" --ntasks-per-node=1 --kill-on-bad-exit)
((NNODES > 1)) || on_each_node=()
if [[ $setup ]]; then
    with_environment "${on_each_node[@]}" /bin/bash -c "$set_up_job" gcluster "$submission" "${container[@]}" "${shell[@]}" "$setup"
    status=$?
fi
if ((status)); then
    :
elif ((NNODES == 1)) || $is_launcher || $has_terminal; then
    with_environment /usr/bin/env NODE_RANK=0 "${variables[@]}" "${command[@]}"
    status=$?
else
    # srun gives the highest status, which must not be that of a node that it ended because another had failed.
    # shellcheck disable=SC2016 # expanded on each node
    on_node='export NODE_RANK=$SLURM_NODEID PET_NODE_RANK=$SLURM_NODEID RANK=$SLURM_NODEID WORLD_SIZE=$NNODES LOCAL_RANK=0
        trap gcluster_ended=1 TERM
        /usr/bin/env "$@"
        exit $(($? == 143 || ($? && gcluster_ended) ? 1 : $?))'
    with_environment "${on_each_node[@]}" /bin/bash -c "$on_node" gcluster "${variables[@]}" "${command[@]}"
    status=$?
fi

# The other ranks can notice a lost node, and fail, before Slurm does.
((status == 0)) || $has_terminal || for node in "${nodes[@]:1}"; do
    timeout 5 bash -c ": </dev/tcp/$node/$(ssh -G "$node" 2>/dev/null </dev/null | sed -n 's/^port //p')" 2>/dev/null && continue
    echo "gcluster: $node is lost, so the job is requeued"
    scontrol requeue "$SLURM_JOB_ID" && sleep 60
    break
done
# The last of the output is still on its way. A process that the command has left behind may never close it.
if [[ ${masker-} ]]; then
    exec &>/dev/null
    timeout 5 tail --pid "$masker" --sleep-interval 0.1 -f /dev/null
fi
# sacct takes 128 off a status above 127, and would give 9 for a program that was killed.
((status < 128)) || : >"${log%.log}.over127"
exit "$status"
