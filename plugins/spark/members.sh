#!/bin/bash
# Sizes executors so that they fit on every node that runs jobs.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/spark/connectors.sh
source "$GCLUSTER_PLUGIN_DIR/connectors.sh"

defaults=$(python3 "$GCLUSTER_PLUGIN_DIR/settings.py" defaults)
gcluster_write /etc/spark/spark-defaults.conf <<<"$defaults"

if wants_connector; then
    add_connector
fi
# It may have been drained, and then not removed after all.
! $GCLUSTER_RUNS_JOBS || systemctl start spark-worker
