#!/bin/bash
exec /usr/bin/python3 -B "$GCLUSTER_PLUGIN_DIR/try_buckets.py"
