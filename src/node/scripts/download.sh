#!/bin/bash
# Fetches a file from the first of GCLUSTER_URLS that gives the right checksum.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
file=$GCLUSTER_PATH

# A URL may carry a password or a signature, which belongs in neither argv nor the log.
shown() { sed -E 's|//[^/]*@|//|; s|\?.*||' <<<"$1"; }

fetch() {
    local url=${1//\\/\\\\}
    curl --config - --fail --location --globoff --silent --show-error --retry 2 --connect-timeout 20 \
        --speed-limit 1024 --speed-time 60 --output "$2" <<<"url = \"${url//\"/\\\"}\""
}

finish() {
    echo "@gcluster sha256=$(<"$file.sha256")"
    exit 0
}

[[ ! -e $file || $(cat "$file.checksum" 2>/dev/null) != "$GCLUSTER_CHECKSUM" ]] || finish
command -v curl >/dev/null || gcluster_install curl ca-certificates
mkdir -p "${file%/*}"
rm -f "$file.checksum"
trap 'rm -f "$file.part"' EXIT

wanted=${GCLUSTER_CHECKSUM#*:}
if [[ $GCLUSTER_CHECKSUM == *://* ]]; then
    fetch "$GCLUSTER_CHECKSUM" "$file.part" || gcluster_fail "cannot fetch the checksum from $(shown "$GCLUSTER_CHECKSUM")"
    wanted=$(grep -owE -m 1 '[0-9a-fA-F]{128}|[0-9a-fA-F]{64}' "$file.part") ||
        gcluster_fail "$(shown "$GCLUSTER_CHECKSUM") holds no SHA-256 or SHA-512 checksum"
fi
wanted=${wanted,,}

mapfile -t urls <<<"$GCLUSTER_URLS"
for url in "${urls[@]}"; do
    echo "downloading $(shown "$url")"
    fetch "$url" "$file.part" || continue
    read -r found _ < <("sha$((${#wanted} * 4))sum" "$file.part")
    if [[ $found != "$wanted" ]]; then
        echo "wrong checksum: its $(stat -c %s "$file.part") bytes give ${found:0:16}..., not ${wanted:0:16}..."
        continue
    fi
    ((${#found} == 64)) || read -r found _ < <(sha256sum "$file.part")
    mv -f "$file.part" "$file"
    echo "$found" >"$file.sha256"
    (umask 077 && echo "$GCLUSTER_CHECKSUM" >"$file.checksum")
    finish
done
gcluster_fail "no address gave the right file; check the plugin's version, URL and checksum options"
