#!/bin/bash
# An application may wait quietly for hours, as a streaming job does, and is still work.
set -euo pipefail
PYTHONDONTWRITEBYTECODE=1 exec python3 "$GCLUSTER_PLUGIN_DIR/check.py" busy
