#!/bin/bash
# Installs them in one transaction.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

[[ $GCLUSTER_OPT_INSTALL ]] || exit 0
mapfile -t packages <<<"$GCLUSTER_OPT_INSTALL"
gcluster_install "${packages[@]}"
