#!/bin/bash
# Makes Grid Engine's hosts exactly the cluster's nodes.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/sge/qconf.sh
source "$GCLUSTER_PLUGIN_DIR/qconf.sh"

# Jobs must not start on a new node before the later plugins are configured there. An older healer sets no such variable.
if ${GCLUSTER_RUNS_AGAIN-false} && [[ $(qstat -u '*' 2>/dev/null) ]]; then exit 0; fi

note_addresses
gcluster_start gridengine-master
gcluster_await 60 qconf -sh

hosts=() slots=1
submitters=$(qconf -ss 2>/dev/null) || true
administrators=$(qconf -sh)
known=$(qconf -sel 2>/dev/null) || true
while read -r node _ runs_jobs gpus cpus _; do
    grep -qx "$node" <<<"$submitters" || qconf -as "$node"
    grep -qx "$node" <<<"$administrators" || qconf -ah "$node"
    # qsub fails while a queue has no host at all, so a master that is alone is one, with no slot.
    $runs_jobs || (($(wc -l <"$GCLUSTER_NODES_FILE") == 1)) || continue
    ((GCLUSTER_OPT_SLOTS_PER_HOST == 0)) || cpus=$GCLUSTER_OPT_SLOTS_PER_HOST
    $runs_jobs || cpus=0 gpus=0
    hosts+=("$node") slots+=",[$node=$cpus]"
    # The node's own daemon may enter it at any moment.
    qconf -se "$node" &>/dev/null || amend -Ae < <(
        echo "hostname $node"
        printf '%s NONE\n' load_scaling complex_values {,x}user_lists {,x}projects usage_scaling report_variables
    ) || true
    qconf -mattr exechost complex_values "gpu=$gpus" "$node" >/dev/null
done <"$GCLUSTER_NODES_FILE"

for node in $known; do
    [[ " ${hosts[*]} " != *" $node "* ]] || continue
    # A host cannot be removed while a job is listed on it.
    release_jobs "$node"
done
amend -Mhgrp <<<"group_name @allhosts"$'\n'"hostlist ${hosts[*]:-NONE}"
amend -Mq < <(qconf -sq all.q | with slots "$slots")
for node in $known; do
    [[ " ${hosts[*]} " == *" $node "* ]] || qconf -de "$node" || true
done
for node in "${hosts[@]}"; do
    [[ ! -e $closed/$node ]] || qmod -e "*@$node" || true
done
rm -rf $closed
