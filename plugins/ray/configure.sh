#!/bin/bash
# Runs Ray as a service, with a token that is the cluster's own. A Ray from before tokens ignores it.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

role=--address=$GCLUSTER_MASTER_IP:6379 cpus=$GCLUSTER_CPUS gpus=$GCLUSTER_GPUS
[[ $GCLUSTER_ROLE != master ]] || role="--head --port=6379 --disable-usage-stats"
$GCLUSTER_RUNS_JOBS || cpus=0 gpus=0
gcluster_private_ports ray 6379
token=/etc/gcluster/ray-token
gcluster_write $token 400 < <(printf %s "$GCLUSTER_SECRET_TOKEN")
chown "$GCLUSTER_USER:" $token
gcluster_environment ray RAY_ADDRESS=auto RAY_TMPDIR=/scratch RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$token
gcluster_service ray <<END
[Unit]
Description=Ray
After=network-online.target gcluster-boot.service remote-fs.target
StartLimitIntervalSec=0

[Service]
User=$GCLUSTER_USER
WorkingDirectory=~
EnvironmentFile=/etc/environment
UnsetEnvironment=RAY_ADDRESS
Environment=CUDA_DEVICE_ORDER=PCI_BUS_ID${gcluster_host_gpus:+ CUDA_VISIBLE_DEVICES=${gcluster_host_gpus/none/}}
# An idle Ray must stay under what the guard counts as work.
Environment=RAY_enable_worker_prestart=0 RAY_raylet_report_resources_period_milliseconds=1000
ExecStart=/opt/python/bin/ray start --block $role --node-ip-address=$GCLUSTER_NODE_IP --num-cpus=$cpus --num-gpus=$gpus
Restart=always
RestartSec=3
TimeoutStopSec=20
LimitNOFILE=1000000

[Install]
WantedBy=multi-user.target
END
