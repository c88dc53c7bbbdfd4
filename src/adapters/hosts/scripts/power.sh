#!/bin/bash
# Stops or starts the cluster's services on this host, which itself stays as it is.
# shellcheck disable=SC2154 # lib-host.sh comes first
if [[ $GCLUSTER_STOPS == true ]]; then
    _gcluster_halt 10
    systemctl stop gcluster-guard
fi
[[ $GCLUSTER_STARTS == true && -e /run/gcluster-stopped ]] || exit 0
# To the guard this is a boot.
rm -rf /run/gcluster
systemctl start gcluster-sshd || exit
for unit in gcluster-guard gcluster-events $(_gcluster_services); do
    ! systemctl is-enabled --quiet "$unit" 2>/dev/null || systemctl start --no-block "$unit"
done
systemctl start gcluster-guard
rm /run/gcluster-stopped
