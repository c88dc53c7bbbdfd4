#!/bin/bash
# Fetches a download that a manifest declares.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

mapfile -t urls <<<"$GCLUSTER_URLS"
gcluster_download "$GCLUSTER_PATH" "$GCLUSTER_CHECKSUM" "${urls[@]}"
echo "@gcluster sha256=$(<"$GCLUSTER_PATH.sha256")"
