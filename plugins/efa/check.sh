#!/bin/bash
# Fails wherever traffic would fall back to TCP.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
((GCLUSTER_FABRIC_CARDS > 0)) || exit 0
PATH=/opt/amazon/efa/bin:$PATH
remedy="use image = \"deep-learning\", or an image with AWS's EFA software"

active=$(grep -ls ACTIVE /sys/bus/pci/drivers/efa/*/infiniband/*/ports/1/state | wc -l) || true
((active == GCLUSTER_FABRIC_CARDS)) ||
    gcluster_fail "EFA is not in use: $active of $GCLUSTER_FABRIC_CARDS adapter(s) are active" "$remedy"
fi_info -p efa -t FI_EP_RDM >/dev/null || gcluster_fail "EFA is not in use: libfabric has no efa provider" "$remedy"
if ((GCLUSTER_GPUS > 0)) && [[ ! $(</etc/ld.so.conf.d/gcluster-efa.conf) && $(ldconfig -p) != *libnccl-net* ]]; then
    gcluster_fail "EFA is not in use: NCCL lacks the aws-ofi-nccl plugin, and would use TCP" "$remedy"
fi
echo "$active EFA adapter(s) are active"
