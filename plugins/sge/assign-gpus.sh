#!/bin/bash
# The queue's prolog. Grid Engine only counts GPUs; this picks them for a job that is on one node.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
claims=/run/gcluster/sge-gpus gpus=0 picked=()
# shellcheck disable=SC1091
source /etc/gcluster/node
((gpus > 0)) && [[ ${NHOSTS-} == 1 ]] || exit 0
each=$(qstat -j "$JOB_ID" | sed -nE 's/^hard resource_list:.*[ ,]gpu=([0-9]+).*/\1/p')
[[ $each ]] || exit 0

mkdir -p $claims
exec 9>$claims/lock
flock 9
# A claim is a link to its job's spool folder, and so lapses with the job.
for ((gpu = 0; gpu < gpus && ${#picked[@]} < each * NSLOTS; gpu++)); do
    [[ ! -e $claims/$gpu/environment || -s $claims/$gpu/usage ]] || continue
    ln -sfn "$SGE_JOB_SPOOL_DIR" $claims/$gpu
    picked+=("$gpu")
done
IFS=,
printf '%s\n' "CUDA_VISIBLE_DEVICES=${picked[*]}" CUDA_DEVICE_ORDER=PCI_BUS_ID >>"$SGE_JOB_SPOOL_DIR/environment"
