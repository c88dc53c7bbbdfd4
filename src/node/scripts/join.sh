#!/bin/bash
# Makes every node in /etc/gcluster/nodes reachable by name, with no prompt and its key checked.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

_gcluster_name_nodes
hosts=
while read -r name address _; do hosts+=" $name $address"; done </etc/gcluster/nodes
_gcluster_put /etc/ssh/ssh_config.d/00-gcluster.conf <<END
Host$hosts
    IdentityFile /etc/ssh/gcluster/id/%u
    IdentityFile ~/.ssh/id_ed25519
    IdentityFile ~/.ssh/id_rsa
    HostKeyAlias gcluster-node
    GlobalKnownHostsFile /etc/ssh/gcluster/known_hosts
    UserKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    CheckHostIP no
    ConnectTimeout 30
END
grep -q '^Include /etc/ssh/ssh_config.d/' /etc/ssh/ssh_config ||
    sed -i '1i Include /etc/ssh/ssh_config.d/*.conf' /etc/ssh/ssh_config
