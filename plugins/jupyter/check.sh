#!/bin/bash
# Jupyter must answer with its token, and refuse without.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
[[ $GCLUSTER_NODE == "$GCLUSTER_OPT_NODE" ]] || exit 0

gcluster_await 180 bash -c ": </dev/tcp/127.0.0.1/$GCLUSTER_OPT_PORT" || {
    journalctl --unit jupyter --lines 10 --output cat
    gcluster_fail "Jupyter does not listen"
}
/opt/python/bin/python "$GCLUSTER_PLUGIN_DIR/ask.py" check
