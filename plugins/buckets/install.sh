#!/bin/bash
# Installs the distribution's AWS library, unless the image has it.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
gcluster_install_boto3
