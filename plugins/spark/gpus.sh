#!/bin/bash
# Tells a Spark worker which GPUs it has.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source /usr/local/lib/gcluster/lib.sh
indexes=$(nvidia-smi --query-gpu=index --format=csv,noheader | gcluster_own_gpus | sed 's/.*/"&"/' | paste -sd,)
echo "{\"name\": \"gpu\", \"addresses\": [$indexes]}"
