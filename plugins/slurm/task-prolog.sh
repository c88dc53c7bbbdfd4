#!/bin/bash
# On an existing host: Slurm runs this before each task, and gives the task what it prints.
# shellcheck disable=SC1091
source /etc/gcluster/node

# Slurm counts only the cluster's GPUs, so its numbers may be other GPUs to CUDA.
if [[ -e /etc/gcluster/slurm-gpus ]]; then
    given=${SLURM_STEP_GPUS-${SLURM_JOB_GPUS-}}
    echo "export CUDA_VISIBLE_DEVICES=$(awk -v given=",$given," 'index(given, "," NR - 1 ",") { print $2 }' /etc/gcluster/slurm-gpus | paste -sd,)"
fi

# PyTorch's gloo would listen where the host's name points, which is often loopback. A user's own choice stays.
if [[ ${GLOO_SOCKET_IFNAME-} == "${GCLUSTER_INTERFACE-}" ]]; then
    address=$(awk -v node="${node-}" '$1 == node { print $2 }' /etc/gcluster/nodes)
    interface=$(PATH=$PATH:/usr/sbin:/sbin ip -o -4 address show to "$address" | awk '{ print $2; exit }')
    printf 'export %s=%s\n' GLOO_SOCKET_IFNAME "$interface" GCLUSTER_INTERFACE "$interface"
fi
