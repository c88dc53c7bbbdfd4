#!/bin/bash
# Reports again what this node found out about itself when it was set up.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
node=
# shellcheck disable=SC1091
source /etc/gcluster/node
read -r _ _ runs_jobs _ cpus cores memory_mb _ < <(grep "^$node " /etc/gcluster/nodes)
IFS=: read -r _ _ uid _ _ home _ < <(getent passwd "$GCLUSTER_USER")
printf '@gcluster %s\n' "runs_jobs=$runs_jobs" "cpus=$cpus" "cores=$cores" "memory_mb=$memory_mb" "uid=$uid" "home=$home"
_gcluster_report_baked
