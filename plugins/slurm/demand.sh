#!/bin/bash
# Says which nodes have jobs, and how many more nodes the waiting jobs could use.
set -euo pipefail
read -r _ _ _ gpus cpus _ < <(cat "$GCLUSTER_SPARE_FILE" && tac "$GCLUSTER_NODES_FILE")
states=$(sinfo --noheader --Node --format '%N %t' | sort -u)
awk '$2 ~ /^(alloc|mix|comp|drng)/ { print "busy", $1 }' <<<"$states"

# A job that is held, or waits for its time or for another job, has no use for a node.
squeue --noheader --all --array --states pending --format '%D|%C|%b|%r' |
    awk -F'|' -v gpus="$gpus" -v cpus="$cpus" -v idle="$(grep -c ' idle$' <<<"$states")" '
    function asked(text) { return text !~ /gpu/ ? 0 : match(text, /[:=][0-9]+/) ? substr(text, RSTART + 1, RLENGTH - 1) : 1 }
    $4 ~ /^(None|Resources|Priority|ReqNodeNotAvail|Nodes required|NodeDown|PartitionNodeLimit)/ {
        by_cpu = $2 / cpus
        by_gpu = gpus ? $1 * asked($3) / gpus : 0
        sum += by_cpu > by_gpu ? by_cpu : by_gpu
        if ($1 > widest) widest = $1 + 0
    }
    END {
        need = int(sum + 0.999)
        if (widest > need) need = widest
        if (need) print "waiting", (need > idle ? need - idle : 0)
    }'
