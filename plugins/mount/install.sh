#!/bin/bash
# Installs the NFS client.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

! gcluster_can_mount || gcluster_install_nfs_client
