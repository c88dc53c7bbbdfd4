#!/bin/bash
# Applies persistence mode and clocks, now and at each boot.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
((GCLUSTER_GPUS > 0)) || exit 0

gcluster_write /usr/local/lib/gcluster/nvidia-tune 755 <"$GCLUSTER_PLUGIN_DIR/tune.sh"
# The patterns in the manifest keep these values plain.
gcluster_service gcluster-nvidia <<END
[Unit]
Description=Persistence mode and clocks of the GPUs
After=gcluster-boot.service nvidia-persistenced.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/lib/gcluster/nvidia-tune $GCLUSTER_OPT_PERSISTENCE $GCLUSTER_OPT_CLOCKS

[Install]
WantedBy=multi-user.target
END
while read -r refusal; do gcluster_warn "$refusal"; done </run/gcluster-nvidia-refusals
