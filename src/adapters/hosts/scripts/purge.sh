#!/bin/bash
# Removes what a cluster has left on a host that it has given back: its accounts' files, and gcluster's packages.
# shellcheck disable=SC2154 # lib-host.sh comes first
set -uo pipefail
[[ -e $_gcluster_kept && ! -e $_gcluster_claim/labels ]] || exit 0
kept() { awk -F'\t' -v kind="$1" -v cluster="$GCLUSTER_CLUSTER" '$1 == kind && (kind == "package" || $2 == cluster) { print $3 }' "$_gcluster_kept"; }

# An account that has been made since may have the folder or the uid.
while read -r home; do
    getent passwd | cut -d: -f6 | grep -xF "$home" >/dev/null || rm -rf --one-file-system "$home" || exit
done < <(kept home)
for uid in $(kept scratch); do
    getent passwd "$uid" >/dev/null || find /scratch -xdev -depth -uid "$uid" -delete 2>/dev/null
done
[[ ! $(kept parent) ]] || rmdir /scratch 2>/dev/null

# Neither command removes a package that another has come to need.
mapfile -t packages < <(kept package | LC_ALL=C sort -u | LC_ALL=C comm -12 - <(_gcluster_packages))
if ((${#packages[@]})) && command -v dpkg >/dev/null; then
    said=$(DEBIAN_FRONTEND=noninteractive LC_ALL=C dpkg --purge "${packages[@]}" 2>&1) || [[ $said == *"dependency problems"* ]] ||
        { tail -n 5 <<<"$said" && exit 1; }
elif ((${#packages[@]})); then
    rpm --erase "${packages[@]}" &>/dev/null
fi
echo "@gcluster packages=${#packages[@]}"
echo "@gcluster needed=$(printf '%s\n' "${packages[@]}" | LC_ALL=C comm -12 - <(_gcluster_packages) | xargs)"

awk -F'\t' -v cluster="$GCLUSTER_CLUSTER" '$1 != "package" && $2 != cluster' "$_gcluster_kept" >"$_gcluster_kept.new" &&
    mv "$_gcluster_kept.new" "$_gcluster_kept" || exit
[[ -s $_gcluster_kept ]] || rm -rf "${_gcluster_claim%/*}"
