#!/bin/bash
# Puts /run/gcluster/record in the place of the record, unless someone else has changed that.
set -euo pipefail
umask 077
new=/run/gcluster/record record=/etc/gcluster/cluster.json hash=none
trap 'rm -f $new $new.short $record.new' EXIT
[[ ! -e $record ]] || read -r hash _ < <(sha256sum $record)
if [[ $hash != "$GCLUSTER_REPLACES" ]]; then
    echo "the cluster's record has changed since this command read it; run the command again"
    exit 1
fi
if dd if=$new of=$record.new conv=fsync status=none; then
    mv -f $record.new $record
else
    # On a full disk it must fit the blocks that the old one has. JSON needs no indents, and may end in spaces.
    sed 's/^ *//' $new >$new.short
    room=$(($(stat -c %s $record) - $(stat -c %s $new.short)))
    ((room >= 0))
    printf "%${room}s" '' >>$new.short
    dd if=$new.short of=$record bs=16M conv=notrunc,fsync status=none
fi
read -r hash _ < <(sha256sum $record)
echo "@gcluster hash=$hash"
