#!/bin/bash
# Copies a download from the master, so that it crosses the internet only once.
set -euo pipefail
file=$GCLUSTER_PATH

[[ ! -e $file || $(cat "$file.sha256" 2>/dev/null) != "$GCLUSTER_SHA256" ]] || exit 0
mkdir -p "${file%/*}"
rm -f "$file.sha256"
# Whatever a login script prints comes before the mark.
ssh -o BatchMode=yes -c aes128-gcm@openssh.com master "printf '\n%s\n' $GCLUSTER_SHA256; cat ${file@Q}" | {
    while LC_ALL=C read -r line && [[ $line != "$GCLUSTER_SHA256" ]]; do :; done
    cat >"$file.part"
}
sha256sum --check --quiet <<<"$GCLUSTER_SHA256  $file.part"
mv -f "$file.part" "$file"
echo "$GCLUSTER_SHA256" >"$file.sha256"
