#!/bin/bash
# The last step of a start: from here on, the guard judges by the cluster's own limits.
set -euo pipefail
mapfile -t orders <<<"$GCLUSTER_ORDERS"
/usr/local/lib/gcluster/guard set "${orders[@]}"
if ! systemctl is-active --quiet gcluster-guard; then
    systemctl start gcluster-guard
fi
rm -f /var/lib/gcluster/guard/{launching,reason,paused}
