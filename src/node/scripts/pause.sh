#!/bin/bash
# Keeps every watcher from replacing workers until the next start.
mark=/var/lib/gcluster/guard/paused
# A link needs no inode, of which a full disk may have none.
touch $mark || ln ${mark%/*}/limits $mark
[[ ! -x /usr/local/lib/gcluster/events ]] || /usr/local/lib/gcluster/events stopping
[[ ! -e /etc/systemd/system/gcluster-heal.service ]] || systemctl stop gcluster-heal
flock -n /run/gcluster/watchers true || echo "@gcluster watched=true"
[[ -e $mark ]]
