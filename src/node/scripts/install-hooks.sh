#!/bin/bash
# Puts the plugins' busy, drain and demand scripts in the place of the last start's.
set -euo pipefail
shopt -s nullglob
cd /var/lib/gcluster
mkdir -p hooks.new/busy

# A probe that never says `idle` would keep the cluster billing for ever, so each is tried now.
for probe in hooks.new/busy/*; do
    said=$(timeout 30 "$probe" | tail -n 1) || said=""
    if [[ $said != idle && $said != busy ]]; then
        echo "the busy script of ${probe##*/} must exit 0 with \"busy\" or \"idle\" as its last line"
        rm -r hooks.new
        exit 1
    fi
done
rm -rf guard/busy hooks
mv hooks.new/busy guard/busy
mv hooks.new hooks
