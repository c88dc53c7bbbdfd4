#!/bin/bash
# Keeps every watcher from replacing workers until the next start.
touch /var/lib/gcluster/guard/paused
[[ ! -e /etc/systemd/system/gcluster-heal.service ]] || systemctl stop gcluster-heal
flock -n /run/gcluster/watchers true || echo "@gcluster watched=true"
