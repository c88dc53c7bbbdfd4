#!/bin/bash
# Runs the plugins' drain scripts. Usage: drain [--everywhere] REASON NODE...
# With --everywhere, the master also has those nodes run theirs.
shopt -s nullglob
everywhere=false status=0
[[ $1 != --everywhere ]] || { everywhere=true && shift; }
export GCLUSTER_REASON=$1 GCLUSTER_LEAVING=${*:2}

for hook in /var/lib/gcluster/hooks/drain/*; do
    said=$("$hook" 2>&1) || {
        status=1
        printf '%s\n' "$said" "the drain script of ${hook##*/} failed"
    }
    [[ ${said##*$'\n'} != busy ]] || echo "@gcluster busy=true"
done

if $everywhere; then
    callers=()
    for node in "${@:2}"; do
        # A node that cannot be reached has nothing to wait for.
        { ssh -n -o BatchMode=yes -o ConnectTimeout=5 "$node" "echo; $0 $1 $node" || (($? == 255)); } &
        callers+=($!)
    done
    for caller in "${callers[@]}"; do wait "$caller" || status=1; done
fi
exit $status
