#!/bin/bash
# Restores what a reboot loses. One part's failure does not hold back the others.
# shellcheck source=src/node/scripts/lib.sh
source "${0%/*}/lib.sh"
status=0
[[ ! -e /etc/gcluster/nodes ]] || (_gcluster_name_nodes) || status=1
for part in devices scratch; do
    "${0%/*}/$part" || status=1
done
exit $status
