#!/bin/bash
# Tells the schedulers of the workers that the master knew and that no longer run.
mapfile -t lost < <(awk -v running=" $GCLUSTER_RUNNING " '!index(running, " " $3 " ") { print $1 }' \
    /var/lib/gcluster/guard/peers)
((${#lost[@]} == 0)) || /usr/local/lib/gcluster/drain loss "${lost[@]}"
