#!/bin/bash
# The last step of a start: from here on, the guard judges by the cluster's own limits.
set -euo pipefail
mapfile -t limits <<<"$GCLUSTER_LIMITS"
/usr/local/lib/gcluster/guard set "${limits[@]}"
[[ -L /run/systemd/units/invocation:gcluster-guard.service ]] || systemctl start gcluster-guard
rm -f /var/lib/gcluster/guard/{launching,reason,paused}
[[ ! ${starts_events-} ]] || systemctl start --no-block gcluster-events
[[ ! ${GCLUSTER_HOME-} ]] || echo "@gcluster home_free_kb=$(df -Pk "$GCLUSTER_HOME" | awk 'END { print $4 }')"
