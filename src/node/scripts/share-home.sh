#!/bin/bash
# Shares the cluster user's home. Until the master serves it, a worker only gets ready.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

if [[ $GCLUSTER_ROLE == waiting ]]; then
    gcluster_install_nfs_client || gcluster_fail "cannot install the NFS client; $_gcluster_no_nfs"
else
    gcluster_share "$GCLUSTER_HOME"
fi
