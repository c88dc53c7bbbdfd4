#!/bin/bash
# Adds labels to the claim, or replaces its list of the cluster's hosts.
# shellcheck disable=SC2154 # lib-host.sh comes first
set -euo pipefail
grep -qsxF "gcluster-id=$GCLUSTER_ID" "$_gcluster_claim/labels" || exit 0
cd "$_gcluster_claim"
if [[ ${GCLUSTER_LABELS-} ]]; then
    { cat labels && echo "$GCLUSTER_LABELS"; } | tac | awk -F= '!seen[$1]++' | tac >labels.new
    mv labels.new labels
fi
[[ ! ${GCLUSTER_MEMBERS-} ]] || { echo "$GCLUSTER_MEMBERS" >members.new && mv members.new members; }
