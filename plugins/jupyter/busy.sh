#!/bin/bash
# A server that is not running has no kernels.
set -euo pipefail
systemctl is-active --quiet jupyter || exec echo idle
exec /opt/python/bin/python "$GCLUSTER_PLUGIN_DIR/ask.py" busy
