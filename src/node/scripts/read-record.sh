#!/bin/bash
# Prints the cluster's record, and what the guard has seen of nodes ending.
shopt -s nullglob
cd /var/lib/gcluster/guard || exit
[[ ! -e /etc/gcluster/cluster.json ]] || base64 -w 4096 /etc/gcluster/cluster.json | sed 's/^/@gcluster record /'
for file in until/*; do echo "@gcluster until ${file#*/} $(<"$file")"; done
[[ ! -e offs ]] || sed 's/^/@gcluster off /' offs
[[ ! -e reason ]] || echo "@gcluster reason $(<reason)"
[[ ! -e paused && ! -e reason && ! -s /run/gcluster/end ]] || echo "@gcluster paused"
