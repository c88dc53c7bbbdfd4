#!/bin/bash
# Reports this node's last sign of work; and on the master whose probes keep failing, and what becomes of lost workers.
shopt -s nullglob
cd /var/lib/gcluster/guard || exit
touch /run/gcluster/asked
if read -r second sign 2>/dev/null </run/gcluster/sign; then
    printf '@gcluster %s\n' "sign=$sign" "ago=$((EPOCHSECONDS - second))"
fi
while read -r name _ id; do
    ! read -r probes 2>/dev/null <"failing.$name.$id" || echo "@gcluster failing.$name=$probes"
done < <(echo master && cat peers)

workers=
while read -r name _ id; do [[ -e /run/gcluster/removed.$id ]] || workers+=" $name"; done <peers
for file in ../events/lost.*; do workers+=" ${file##*.}"; done
echo "@gcluster workers=$workers"
if [[ -e paused || -e reason ]]; then
    echo "@gcluster paused=true"
elif [[ -L /run/systemd/units/invocation:gcluster-heal.service ]]; then
    echo "@gcluster healer=master"
elif [[ -e /run/gcluster/watchers ]] && ! flock -n /run/gcluster/watchers true; then
    echo "@gcluster healer=watch"
fi
