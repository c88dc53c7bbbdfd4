#!/bin/bash
# Runs JupyterLab as the cluster user, in that user's home.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

node=$GCLUSTER_OPT_NODE port=$GCLUSTER_OPT_PORT
[[ $GCLUSTER_ROLE != master ]] || grep -q "^$node " "$GCLUSTER_NODES_FILE" ||
    gcluster_fail "the cluster has no $node; correct \`node\` under [plugin.jupyter]"
gcluster_publish jupyter "$node" "$port" "/lab?token=$GCLUSTER_SECRET_TOKEN"
if [[ $GCLUSTER_NODE != "$node" ]]; then
    [[ ! -e /etc/systemd/system/jupyter.service ]] || systemctl disable --quiet --now jupyter
    exit 0
fi

gcluster_write /etc/gcluster/jupyter-token 400 < <(printf %s "$GCLUSTER_SECRET_TOKEN")
chown "$GCLUSTER_USER:" /etc/gcluster/jupyter-token
gcluster_service jupyter <<END
[Unit]
Description=JupyterLab
After=gcluster-boot.service remote-fs.target
StartLimitIntervalSec=0

[Service]
User=$GCLUSTER_USER
WorkingDirectory=~
EnvironmentFile=/etc/environment
Environment=JUPYTER_TOKEN_FILE=/etc/gcluster/jupyter-token
ExecStart=/opt/python/bin/jupyter lab --no-browser --ip=127.0.0.1 --port=$port --ServerApp.port_retries=0
Restart=always
RestartSec=3

[Install]
WantedBy=multi-user.target
END
