#!/bin/bash
# Takes this host for a cluster. The claim comes into being whole, and before any other change.
# shellcheck disable=SC2154 # lib-host.sh comes first
set -euo pipefail
mkdir -p "${_gcluster_claim%/*}"
touch "$_gcluster_kept"
if [[ -e $_gcluster_claim/labels ]]; then
    echo "it has just joined the cluster $(<"$_gcluster_claim/cluster")"
    exit 1
fi
rm -rf "$_gcluster_claim" "$_gcluster_claim.new"
mkdir -p "$_gcluster_claim.new/on-release"
cd "$_gcluster_claim.new"
mkdir -m 700 saved saved/etc
printf 'format\t1\n' >manifest
echo "$GCLUSTER_CLUSTER" >cluster
echo "$GCLUSTER_LABELS" >labels
echo "$GCLUSTER_MEMBERS" >members
# Neither list may be empty, since each serves as grep's patterns.
{ echo - && systemctl list-units --plain --no-legend --state=active,activating | awk '{ print $1 }'; } >active
{ echo - && systemctl list-unit-files --no-legend --state=enabled | awk '{ print $1 }'; } >enabled
for file in /etc/{passwd,shadow,group,gshadow,subuid,subgid}{,-}; do
    [[ ! -e $file ]] || cp -a "$file" saved/etc/
done
sync manifest cluster labels members active enabled
mv "$_gcluster_claim.new" "$_gcluster_claim"
