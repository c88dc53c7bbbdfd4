#!/bin/bash
# Writes the cluster's names into /etc/hosts, above any line that maps one of them to loopback.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "${0%/*}/lib.sh"
[[ -e /etc/gcluster/nodes ]] || exit 0
awk '{ print $2, $1 }' /etc/gcluster/nodes | gcluster_block /etc/hosts hosts top
