#!/bin/bash
# Runs a real job, with no flags, and expects a rank in every slot.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# A cluster may have shrunk to a master that runs no jobs.
[[ -s /etc/gcluster/mpi-hosts ]] || exit 0
cd /
output=$(mpirun /usr/local/lib/gcluster/mpi-ranks) || gcluster_fail "$output" "mpirun failed"
found=$(awk '/^rank / { sub(/\..*/, "", $NF); ranks[$NF]++ } END { for (node in ranks) print node, "slots=" ranks[node] }' <<<"$output" | sort)
wanted=$(while read -r node slots; do echo "$(gcluster_hostname "$node") $slots"; done </etc/gcluster/mpi-hosts | sort)
[[ $found == "$wanted" ]] || gcluster_fail "mpirun should have used:" "$wanted" "but it used:" "$found"
echo "$output"
