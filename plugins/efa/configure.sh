#!/bin/bash
# With current EFA software, NCCL chooses its provider and protocol best by itself.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
((GCLUSTER_FABRIC_CARDS > 0)) || exit 0

gcluster_write /etc/security/limits.d/gcluster-efa.conf <<<$'* - memlock unlimited\nroot - memlock unlimited'
# Huge pages make a program that forks, as PyTorch's data loaders do, run out of memory.
gcluster_environment efa FI_EFA_USE_HUGE_PAGE=0
gcluster_block /etc/nccl.conf efa <<<"NCCL_SOCKET_IFNAME=^lo,docker,veth"

# Some images name NCCL's network plugin only in a profile, which a job's shell does not read.
plugins=$(find /opt/amazon /opt/aws-ofi-nccl -name 'libnccl-net*.so' -printf '%h\n' 2>/dev/null | sort -u) || true
gcluster_write /etc/ld.so.conf.d/gcluster-efa.conf <<<"$plugins"
ldconfig
