#!/bin/bash
# Shares the cluster user's home and the volumes.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
mapfile -t folders <<<"$GCLUSTER_FOLDERS"
for folder in "${folders[@]}"; do gcluster_share "$folder"; done
