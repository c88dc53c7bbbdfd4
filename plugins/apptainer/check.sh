#!/bin/bash
# Runs a real container, as the cluster user. Its programs are this node's own, so nothing is pulled.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

root=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$root"' EXIT
mkdir -p "$root"/{usr,etc,proc,sys,dev,tmp,var/tmp,.singularity.d/env}
for folder in bin lib lib64 sbin; do ln -s usr/$folder "$root/$folder"; done
touch "$root"/etc/{passwd,group,hosts,resolv.conf} "$root/inside"
apptainer --quiet exec --no-home --pwd / --bind /usr "$root" /bin/sh -c 'test -e /inside' ||
    gcluster_fail "Apptainer cannot run a container on this node, which must allow user namespaces"
sudo touch /etc/gcluster/apptainer
