#!/bin/bash
# Shares the cluster user's home and the volumes. Until the master serves them, a worker only gets ready.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
if [[ $GCLUSTER_ROLE == waiting ]]; then
    gcluster_install_nfs_client || gcluster_fail "cannot install the NFS client; $_gcluster_no_nfs"
    exit
fi
mapfile -t folders <<<"$GCLUSTER_FOLDERS"
for folder in "${folders[@]}"; do gcluster_share "$folder"; done
