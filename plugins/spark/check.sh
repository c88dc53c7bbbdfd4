#!/bin/bash
# Waits for every worker to register, then runs a real job on all of them.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

while read -r jar; do
    [[ $jar != /* || -r $jar ]] || gcluster_fail "the master has no jar $jar; correct \`jars\` under [plugin.spark]"
done <<<"$GCLUSTER_OPT_JARS"

cd /scratch
export PYTHONDONTWRITEBYTECODE=1
state=$(python3 "$GCLUSTER_PLUGIN_DIR/check.py" workers)
if [[ $state == busy ]]; then
    echo "all workers are registered; the test job is left out, since it would wait for yours"
    exit 0
fi
grep -q ' true ' "$GCLUSTER_NODES_FILE" || exit 0
spark-submit --conf spark.log.level=WARN "$GCLUSTER_PLUGIN_DIR/check.py" job
