#!/bin/bash
# Says which nodes have jobs, and how many more nodes the waiting jobs could use.
set -euo pipefail
read -r _ _ _ gpus slots _ < <(cat "$GCLUSTER_SPARE_FILE" && tac "$GCLUSTER_NODES_FILE")
((GCLUSTER_OPT_SLOTS_PER_HOST == 0)) || slots=$GCLUSTER_OPT_SLOTS_PER_HOST

# A queue's third column is reserved/used/total slots, and its sixth holds its states.
queues=$(qstat -f -u nobody 2>/dev/null | awk '/^[^ ]+@/ { sub(".*@", "", $1); split($3, n, "/"); if (n[3]) print $1, n[2], $6 }') || true
awk '$2 > 0 { print "busy", $1 }' <<<"$queues"

# A job's line, with its slots in the eighth column, is followed by its requests.
qstat -u '*' -s p -g d -r | awk -v gpus="$gpus" -v slots="$slots" -v idle="$(awk '$2 == "0" && !$3' <<<"$queues" | wc -l)" '
    function add(    by_slot, by_gpu) {
        by_slot = wanted / slots
        by_gpu = each ? wanted * each / (gpus ? gpus : 1) : 0
        if (each <= gpus) sum += by_slot > by_gpu ? by_slot : by_gpu
    }
    $1 ~ /^[0-9]+$/ { add(); wanted = $5 ~ /^(qw|Rq)$/ ? $8 : 0; each = 0 }
    match($0, / gpu=[0-9]+/) { each = substr($0, RSTART + 5, RLENGTH - 5) + 0 }
    END { add(); need = int(sum + 0.999); if (need) print "waiting", (need > idle ? need - idle : 0) }'
