#!/bin/bash
# Writes the same slurm.conf on every node, and restarts the daemons if it has changed.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# Jobs must not start on a new node before the later plugins are configured there. An older healer sets no such variable.
if ${GCLUSTER_RUNS_AGAIN-false} && [[ $(squeue --noheader --all --format %A 2>/dev/null) ]]; then exit 0; fi

has_plugin() { compgen -G "/usr/lib/*/slurm-wlm/$1.so" >/dev/null; }

# Slurm 21.08 cannot use cgroup v2, and a container may not filter devices.
can_fence_jobs() {
    [[ -e /sys/fs/cgroup/cgroup.controllers ]] && has_plugin cgroup_v2 && ! systemd-detect-virt --quiet --container
}

# Where only some of a host's GPUs are the cluster's, it also leaves their UUIDs, in this order, for the task prolog.
gpu_files() {
    local bus uuid minor
    [[ $gcluster_host_gpus ]] || { printf '%s\n' /dev/nvidia[0-9]* | sort -V && return; }
    nvidia-smi --query-gpu=index,pci.bus_id,uuid --format=csv,noheader | gcluster_own_gpus | while IFS=', ' read -r _ bus uuid; do
        bus=${bus,,}
        minor=$(sed -n 's/^Device Minor:\s*//p' "/proc/driver/nvidia/gpus/${bus: -12}/information")
        echo "/dev/nvidia$minor $uuid"
    done | sort -V | gcluster_write /etc/gcluster/slurm-gpus
    cut -d' ' -f1 /etc/gcluster/slurm-gpus
}

settings() {
    # Memory is not scheduled: a job that named none would otherwise take a node's all.
    # KillWait is a job's time to checkpoint after a spot notice, and a requeued job waits for cred_expire, unless check.sh ends that.
    cat <<END
ClusterName=gcluster
SlurmctldHost=$(gcluster_hostname master)($GCLUSTER_MASTER_IP)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SlurmdParameters=config_overrides
SlurmdTimeout=120
ReturnToService=2
KillWait=100
AuthInfo=cred_expire=60
EnforcePartLimits=ALL
MaxArraySize=100001
MaxJobCount=200000
PropagateResourceLimitsExcept=MEMLOCK
TmpFS=/scratch
MailProg=/bin/true
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=master
AccountingStorageTRES=gres/gpu
JobAcctGatherType=jobacct_gather/linux
LaunchParameters=use_interactive_step
END
    ! gcluster_is_existing_host || echo "TaskProlog=$GCLUSTER_PLUGIN_DIR/task-prolog.sh"
    ! has_plugin mpi_pmix || echo MpiDefault=pmix
    if can_fence_jobs; then
        printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup
    else
        printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none
    fi
}

{
    echo "# Written by gcluster. To change it, set \`settings\` under [plugin.slurm]."
    # Of two lines for one key, the later is kept.
    { settings && echo "$GCLUSTER_OPT_SETTINGS"; } | tac |
        awk -F= 'NF && (tolower($1) ~ /^(node|partition)name$/ || !seen[tolower($1)]++)' | tac
    # A node that has less memory than this line says is drained.
    # Spare nodes are listed too, or Slurm would refuse the jobs that call for them.
    sort "$GCLUSTER_NODES_FILE" "$GCLUSTER_SPARE_FILE" | awk '$3 == "true" {
        place = $2 == "-" ? "127.0.0.1 Port=1 State=DRAIN Reason=\"gcluster: not launched\"" : $2
        sub(/\..*/, "", $8)
        if ($8) place = place " NodeHostname=" $8
        printf "NodeName=%s NodeAddr=%s CPUs=%d RealMemory=%d%s\n", $1, place, $5, $7 * 0.95, $4 ? " Gres=gpu:" $4 : ""
    }'
    echo "PartitionName=all Nodes=ALL Default=YES"
} >/etc/slurm/slurm.conf.next
gcluster_write /etc/slurm/slurm.conf </etc/slurm/slurm.conf.next
rm /etc/slurm/slurm.conf.next
# slurmd always loads a cgroup plugin, and only version 1's leaves alone a tree that it is not asked to use.
fence=ConstrainDevices=yes
can_fence_jobs || fence=CgroupPlugin=cgroup/v1
gcluster_write /etc/slurm/cgroup.conf <<<"$fence"
gcluster_write /etc/slurm/gres.conf < <(
    ((GCLUSTER_GPUS == 0)) || gpu_files | sed 's/^/Name=gpu File=/'
)
# CUDA's own order is by speed, and Slurm's numbers would then mean other GPUs.
# torchrun would kill its ranks long before KillWait is over.
gcluster_environment slurm CUDA_DEVICE_ORDER=PCI_BUS_ID TORCH_ELASTIC_SHUTDOWN_TIMEOUT=95

# `run` asks for its GPUs' share of a node's CPUs, which a smaller replacement could never give a job that waits.
shrink_cpu_shares() {
    local job per_node per_task nodes gres gpus share
    while IFS='|' read -r job per_node per_task nodes gres; do
        grep -qsF '"has_cpu_share":true' "$GCLUSTER_HOME/.gcluster/logs/$job.json" || continue
        gpus=${gres##*[:=]}
        share=$(awk -v gpus="$gpus" '$3 == "true" && $4 >= gpus { print (($5 < $4) ? 1 : int($5 / $4) * gpus) }' "$GCLUSTER_NODES_FILE" | sort -n | sed -n 1p)
        [[ $share ]] || continue
        share=$((share * per_task / per_node)) per_node=$((per_node / per_task))
        share=$((share > 0 ? share : 1))
        ((share >= per_task)) ||
            scontrol update "JobId=$job" "CPUsPerTask=$share" "MinCPUsNode=$((share * per_node))" "NumCPUs=$((share * per_node * nodes))" || true
    done < <(squeue --noheader --all --states pending --Format 'ArrayJobID:|,MinCpus:|,cpus-per-task:|,NumNodes:|,tres-per-node:' | sort -u)
}
[[ $GCLUSTER_ROLE != master ]] || ! systemctl is-active --quiet slurmctld || shrink_cpu_shares

is_first_start=false
[[ -e /var/lib/slurm/slurmctld/clustername ]] || is_first_start=true
# `scontrol reconfigure` ends slurmctld when the nodes have changed. Jobs outlive these restarts.
[[ $GCLUSTER_ROLE != master ]] || gcluster_start slurmctld
if $GCLUSTER_RUNS_JOBS; then
    gcluster_start slurmd
elif systemctl is-enabled --quiet slurmd; then
    systemctl disable --quiet --now slurmd
fi

# Opens the nodes that gcluster closed, or whose names it did. Those that the user has drained stay so.
open_members() {
    local closed
    closed=$(sinfo --noheader --Node --states drain,down --format '%N %E' |
        awk 'NR == FNR { is_here[$1]; next } $1 in is_here && $2 == "gcluster:" { print $1 }' "$GCLUSTER_NODES_FILE" -) || return
    [[ ! $closed ]] || scontrol update "nodename=${closed//$'\n'/,}" state=resume
}

# A new controller has nothing to open, so other plugins need not wait while it makes its tables.
if [[ $GCLUSTER_ROLE == master ]] && { ! $is_first_start || [[ -s $GCLUSTER_SPARE_FILE ]]; }; then
    # Slurm refuses to resume a node that has yet to register.
    gcluster_await 120 open_members
    # A node that joined and then failed a check may have left jobs behind.
    spares=$(cut -d' ' -f1 "$GCLUSTER_SPARE_FILE" | paste -sd,)
    [[ ! $spares ]] || scontrol update "nodename=$spares" state=down reason="gcluster: not launched"
fi
