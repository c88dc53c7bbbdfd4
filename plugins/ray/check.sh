#!/bin/bash
# Waits for the head, and then for a real task on every node.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

mapfile -t settings < <(grep ^RAY_ /etc/environment)
export "${settings[@]}" PYTHONDONTWRITEBYTECODE=1
gcluster_await 180 bash -c ": </dev/tcp/$GCLUSTER_MASTER_IP/6379" ||
    gcluster_fail "Ray's head has not started; see \`journalctl -u ray\` on the master"
exec /opt/python/bin/python "$GCLUSTER_PLUGIN_DIR/check.py"
