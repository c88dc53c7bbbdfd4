#!/bin/bash
# Closes the nodes that are leaving. `members` opens those of them that stay, or are replaced.
set -euo pipefail
# shellcheck source=plugins/sge/qconf.sh
source "$GCLUSTER_PLUGIN_DIR/qconf.sh"
known=$(qconf -sel 2>/dev/null) || qconf -sh >/dev/null
mkdir -p $closed
for node in $GCLUSTER_LEAVING; do
    grep -qx "$node" <<<"$known" || continue
    touch "$closed/$node"
    qmod -d "*@$node" >/dev/null || true
    [[ $GCLUSTER_REASON != loss ]] || release_jobs "$node"
    [[ ! $(qstat -u '*' -s rs -q "*@$node" 2>/dev/null) ]] || verdict=busy
done
echo "${verdict-idle}"
