#!/bin/bash
# Tells the schedulers, and the history of events, of the workers that the master knew and that no longer run.
lost=()
while read -r name _ id; do
    [[ " $GCLUSTER_RUNNING " != *" $id "* ]] || continue
    lost+=("$name")
    # A probe cannot tell, since a replacement may get the same address.
    : >"/run/gcluster/gone.$id"
done </var/lib/gcluster/guard/peers
((${#lost[@]} == 0)) || /usr/local/lib/gcluster/drain loss "${lost[@]}"
