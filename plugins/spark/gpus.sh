#!/bin/bash
# Tells a Spark worker which GPUs it has.
set -euo pipefail
indexes=$(nvidia-smi --query-gpu=index --format=csv,noheader | sed 's/.*/"&"/' | paste -sd,)
echo "{\"name\": \"gpu\", \"addresses\": [$indexes]}"
