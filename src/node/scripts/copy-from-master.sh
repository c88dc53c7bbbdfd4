#!/bin/bash
# Copies a download from the master, so that it crosses the internet only once.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
file=$GCLUSTER_PATH

[[ ! -e $file || $(cat "$file.sha256" 2>/dev/null) != "$GCLUSTER_SHA256" ]] || exit 0
mkdir -p "${file%/*}"
rm -f "$file.sha256"
gcluster_on_master cat "$file" >"$file.part"
sha256sum --check --quiet <<<"$GCLUSTER_SHA256  $file.part"
mv -f "$file.part" "$file"
echo "$GCLUSTER_SHA256" >"$file.sha256"
