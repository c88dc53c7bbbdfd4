#!/bin/bash
# One slot for each GPU of a node that runs jobs, or for each core if it has none.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

awk '$3 == "true" { print $1, "slots=" ($4 > 0 ? $4 : $6) }' "$GCLUSTER_NODES_FILE" |
    gcluster_write /etc/gcluster/mpi-hosts
