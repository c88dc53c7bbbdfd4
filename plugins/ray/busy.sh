#!/bin/bash
# Ray names each worker process after its task or actor. Asking the head instead would itself be a job.
set -euo pipefail
ps -eo args= | awk '/^ray::/ && !/^ray::(IDLE|Dashboard|RuntimeEnvAgent)/ { busy = 1 } END { print busy ? "busy" : "idle" }'
