#!/bin/bash
# Starts the master's history of events, or gives it new addresses to post to.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
events=/var/lib/gcluster/events unit=gcluster-events.service

[[ ! $GCLUSTER_NOTIFY ]] || command -v curl >/dev/null || gcluster_install curl ca-certificates
_gcluster_put /etc/gcluster/notify 077 <<<"$GCLUSTER_NOTIFY"
unset GCLUSTER_NOTIFY
read -r instance </var/lib/gcluster/guard/instance
[[ ! -e $events ]] || _gcluster_holds $events/instance "$instance"$'\n' || rm -r $events
_gcluster_put $events/instance <<<"$instance"
_gcluster_put $events/cluster <<<"$GCLUSTER_CLUSTER"
[[ -s $events/began ]] || _gcluster_put $events/began <<<"$EPOCHSECONDS"
# shellcheck disable=SC2086 # two words, or none
"${GCLUSTER_LIB%/*}/events" budget $GCLUSTER_BUDGET_WARNING
if [[ -e /run/gcluster/power-off-recorded ]]; then rm -f /run/gcluster/power-off-recorded $events/{down,lost}.*; fi
_gcluster_put /etc/systemd/system/$unit <<END
[Unit]
Description=Records what happens to this cluster, and posts it
After=network.target nss-lookup.target gcluster-guard.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/etc/environment
ExecStart=${GCLUSTER_LIB%/*}/events serve
Restart=on-failure
RestartSec=5
KillMode=mixed
TimeoutStopSec=10
[Install]
WantedBy=multi-user.target
END
[[ -L /etc/systemd/system/multi-user.target.wants/$unit ]] || ln -s ../$unit /etc/systemd/system/multi-user.target.wants/
# systemd may remember the unit of this host's last cluster.
! gcluster_is_existing_host || systemctl daemon-reload
# shellcheck disable=SC2034 # arm-guard.sh, which follows, starts it once the cluster is no longer paused
[[ -L /run/systemd/units/invocation:$unit ]] || starts_events=true
