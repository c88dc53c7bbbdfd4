#!/bin/bash
# Copies as the cluster user, who then owns the files.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
$GCLUSTER_RUNS_JOBS || exit 0
gcluster_choose_s3_credentials
if [[ $GCLUSTER_OPT_SOURCE == gs://* ]]; then
    GCLUSTER_HAS_ROLE=false
    ! gcluster_is_on_google || GCLUSTER_HAS_ROLE=true
fi
status=0
runuser -u "$GCLUSTER_USER" -- /usr/bin/python3 -B "$GCLUSTER_PLUGIN_DIR/copy_prefix.py" || status=$?
if ((status == 3)) && ! gcluster_can_mount; then
    gcluster_warn "a container has no role with which to read $GCLUSTER_OPT_SOURCE, so its folder is empty"
else
    exit $status
fi
