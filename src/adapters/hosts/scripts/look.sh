#!/bin/sh
# Reports the cluster that has this host, if any. It needs no root.
echo
cd /var/lib/gcluster-host 2>/dev/null && {
    echo "@gcluster kept=$(cut -f2 kept | sort -u | xargs)"
    if [ -e claim/labels ]; then
        sed 's/^/@gcluster label./' claim/labels
        echo "@gcluster label.gcluster-hostname=$(uname -n)"
        echo "@gcluster members=$(cat claim/members)"
        [ ! -e claim/complete ] || echo "@gcluster complete=true"
        [ ! -e /run/gcluster-stopped ] || echo "@gcluster stopped=true"
    fi
}
exit 0
