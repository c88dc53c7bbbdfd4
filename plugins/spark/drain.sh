#!/bin/bash
# Spark moves a worker's tasks elsewhere, and does so at once if the worker says goodbye.
set -euo pipefail
systemctl stop spark-worker
