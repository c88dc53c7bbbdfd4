#!/bin/bash
# What `watch` asks the master each round: whether to go on, whether the record has changed, and the demand.
shopt -s nullglob
cd /var/lib/gcluster || exit
[[ ! -e guard/paused && ! -e guard/reason && ! -s /run/gcluster/end ]] || echo "@gcluster paused=true"
echo "@gcluster stamp=$(stat -c '%i %s %y' /etc/gcluster/cluster.json)"
$GCLUSTER_WITH_DEMAND || exit 0
said=""
for hook in hooks/demand/*; do said+=$(timeout 60 "$hook")$'\n' || exit 0; done
awk '$1 == "waiting" { waits = 1; more += $2 } $1 == "busy" { busy = busy " " $2 }
    END { printf "@gcluster waiting=%s\n@gcluster busy=%s\n", waits ? more + 0 : "", busy }' <<<"$said"
