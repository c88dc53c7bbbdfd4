#!/bin/bash
# Sizes executors so that they fit on every node that runs jobs.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

defaults=$(python3 "$GCLUSTER_PLUGIN_DIR/settings.py" defaults)
gcluster_write /etc/spark/spark-defaults.conf <<<"$defaults"
