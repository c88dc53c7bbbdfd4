#!/bin/bash
# Does for a host what user data does for a new machine. gcluster gets an sshd of its own, so that the host's keeps
# its keys and its settings.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
trust=/etc/ssh/gcluster here=${GCLUSTER_LIB%/*}

command -v nft >/dev/null || gcluster_install nftables
gcluster_note_account gcluster-login
gcluster_note_folder /var/lib/gcluster-login
gcluster_note_file /etc/sudoers.d/gcluster-login
gcluster_note_file /etc/systemd/system/gcluster-guard.service
rm -f /run/gcluster-stopped
INSTANCE_ID=$GCLUSTER_ID bash -ec "$GCLUSTER_BOOT"
runuser -u gcluster-login -- sudo -n true || gcluster_fail "sudo does not read /etc/sudoers.d; add \"@includedir /etc/sudoers.d\" to /etc/sudoers"

gcluster_write $trust/sshd_config <<END
Port $host_ssh_port
AddressFamily inet
HostKey $trust/sshd_key
PidFile none
AuthorizedKeysFile $trust/authorized_keys/%u
AuthenticationMethods publickey
PermitRootLogin prohibit-password
UsePAM yes
PrintMotd no
X11Forwarding yes
AcceptEnv LANG LC_*
SetEnv GCLUSTER_LOGIN=true${gcluster_host_gpus:+ CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=${gcluster_host_gpus/none/}}
Subsystem sftp internal-sftp
ClientAliveInterval 60
MaxStartups 100:30:1000
END
# So that a step which outlives its connection is known to be the cluster's.
gcluster_write /etc/sudoers.d/gcluster-host 440 <<<'Defaults:gcluster-login env_keep += "GCLUSTER_LOGIN"'
gcluster_write "$here/host-boot" 755 <<END
#!/bin/bash -e
source $GCLUSTER_LIB
mkdir -p /run/sshd
_gcluster_firewall
INSTANCE_ID=$GCLUSTER_ID $here/guard boot
END
gcluster_private_ports sshd "$host_ssh_port"
gcluster_write /etc/systemd/system/gcluster-sshd.service <<END
[Unit]
Description=SSH for the cluster $GCLUSTER_CLUSTER
After=network.target nftables.service firewalld.service ssh.service sshd.service
Before=gcluster-boot.service gcluster-guard.service
StartLimitIntervalSec=0

[Service]
ExecStartPre=$here/host-boot
ExecStart=$(command -v sshd) -D -f $trust/sshd_config
ExecReload=/bin/kill -HUP \$MAINPID
KillMode=process
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable --quiet --now gcluster-sshd
touch $_gcluster_claim/complete
