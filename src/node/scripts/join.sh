#!/bin/bash
# Makes every node in /etc/gcluster/nodes reachable by name, with no prompt and its key checked.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

_gcluster_name_nodes
hosts=
if gcluster_is_existing_host; then
    _gcluster_firewall
    # For those who have no key of the cluster's, these names mean what they did.
    hosts="Match originalhost $(cut -d' ' -f1 /etc/gcluster/nodes | paste -sd,) exec \"test -r /etc/ssh/gcluster/id/%u\""
    hosts+=$'\n'"    Port $host_ssh_port"
else
    while read -r name address _; do hosts+=" $name $address"; done </etc/gcluster/nodes
    hosts=Host$hosts
fi
_gcluster_put /etc/ssh/ssh_config.d/00-gcluster.conf <<END
$hosts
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
    gcluster_block /etc/ssh/ssh_config include top <<<'Include /etc/ssh/ssh_config.d/*.conf'
