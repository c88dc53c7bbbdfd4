#!/bin/bash
# Tries the master's own gcluster under the master's role, then runs it as a service.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
program=${GCLUSTER_LIB%/*}/gcluster
watch=("$program" watch "$GCLUSTER_CLUSTER" --region "$GCLUSTER_REGION" ${GCLUSTER_PROJECT:+--project "$GCLUSTER_PROJECT"} --on-master)

"$program" --version || gcluster_fail "that gcluster does not run on the master; name one that does in \`heal_binary\`"
# A new role takes a moment to reach every part of the cloud, and on Google's some minutes.
gcluster_await $((${#GCLUSTER_PROJECT} ? 420 : 90)) systemd-run --quiet --wait --pipe --collect --setenv HOME=/root \
    --property EnvironmentFile=-/etc/environment "${watch[@]}" --check ||
    gcluster_fail "the master may not manage its workers; \`gcluster iam-policy --role master\` shows what its role needs"

gcluster_changed=true
gcluster_service gcluster-heal <<END
[Unit]
Description=Replaces this cluster's lost workers
After=network-online.target ssh.service sshd.service gcluster-boot.service
StartLimitIntervalSec=0
[Service]
Environment=HOME=/root
EnvironmentFile=-/etc/environment
ExecStart=${watch[*]}
Restart=on-failure
RestartSec=20
TimeoutStopSec=15
# The guard leaves this service's own work out when it judges idleness.
IPAccounting=yes
CPUAccounting=yes
[Install]
WantedBy=multi-user.target
END
