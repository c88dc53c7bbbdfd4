#!/bin/bash
# Reports this node's last sign of work, and on the master whose probes keep failing.
cd /var/lib/gcluster/guard || exit
touch /run/gcluster/asked
if read -r second sign 2>/dev/null </run/gcluster/sign; then
    printf '@gcluster %s\n' "sign=$sign" "ago=$((EPOCHSECONDS - second))"
fi
while read -r name _ id; do
    ! read -r probes 2>/dev/null <"failing.$name.$id" || echo "@gcluster failing.$name=$probes"
done < <(echo master && cat peers)
