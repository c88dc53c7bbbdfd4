#!/bin/bash
# A probe that never says `idle` would keep the cluster billing for ever, so each is tried now.
set -euo pipefail
shopt -s nullglob
cd /var/lib/gcluster/guard
mkdir -p busy.new
for probe in busy.new/*; do
    said=$(timeout 30 "$probe" | tail -n 1) || said=""
    if [[ $said != idle && $said != busy ]]; then
        echo "the busy script of ${probe#*/} must exit 0 with \"busy\" or \"idle\" as its last line"
        rm -r busy.new
        exit 1
    fi
done
rm -rf busy
mv busy.new busy
