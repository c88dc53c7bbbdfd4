#!/bin/bash
# Reports the cluster's record, and what the guard has seen of nodes ending.
set -eo pipefail
shopt -s nullglob
cd /var/lib/gcluster/guard
record=/etc/gcluster/cluster.json hash=none
if [[ -e $record ]]; then
    read -r hash _ < <(sha256sum $record)
    base64 -w 16384 $record | awk '{ printf "@gcluster record.%06d=%s\n", NR, $0 }'
fi
echo "@gcluster hash=$hash"
for file in until/*; do echo "@gcluster until.${file#*/}=$(<"$file")"; done
[[ ! -e offs ]] || echo "@gcluster offs=$(tail -n 1000 offs | xargs)"
[[ ! -e reason ]] || echo "@gcluster reason=$(<reason)"
[[ ! -e paused && ! -e reason && ! -s /run/gcluster/end ]] || echo "@gcluster paused=true"
