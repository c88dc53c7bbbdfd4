#!/bin/bash
# Gives every node the cluster's munge key, and starts the job history on the master.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# keep_alive SERVICE AFTER: the packages' units give up if what they need is late.
keep_alive() {
    gcluster_write "/etc/systemd/system/$1.service.d/gcluster.conf" <<END
[Unit]
After=gcluster-boot.service munge.service $2
StartLimitIntervalSec=0

[Service]
Restart=on-failure
RestartSec=2
END
}

start_history() {
    # The host's next cluster must not find this one's queue and history.
    gcluster_on_release slurm-history <<<'systemctl start mariadb && mariadb -e "DROP DATABASE IF EXISTS slurm_acct_db" && rm -rf /var/lib/slurm/slurmctld/*'
    # A home that has outlived its cluster has logs under the numbers that new jobs will get.
    local logs=$GCLUSTER_HOME/.gcluster/logs
    if [[ ! -e /etc/slurm/slurmdbd.conf && -d $logs ]]; then runuser -u "$GCLUSTER_USER" -- mv -T "$logs" "$logs.$EPOCHSECONDS"; fi
    systemctl is-enabled --quiet mariadb || systemctl enable --quiet mariadb
    systemctl start mariadb
    # The database knows slurmdbd by its uid, so there is no password to keep.
    mariadb <<END
CREATE DATABASE IF NOT EXISTS slurm_acct_db;
CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket;
GRANT ALL ON slurm_acct_db.* TO slurm@localhost;
END
    gcluster_write /etc/slurm/slurmdbd.conf 600 <<END
DbdHost=$(gcluster_hostname master)
SlurmUser=slurm
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
END
    chown slurm: /etc/slurm/slurmdbd.conf
    gcluster_start slurmdbd
}

# Each node's package made a key of its own.
gcluster_write /etc/munge/munge.key 400 <<<"$GCLUSTER_SECRET_MUNGE"
chown munge: /etc/munge/munge.key
gcluster_start munge

gcluster_on_release slurm <<<'rm -rf /var/lib/slurm/slurmd/*'
keep_alive slurmd "remote-fs.target gcluster-nvidia.service"
if [[ $GCLUSTER_ROLE == master ]]; then
    keep_alive slurmdbd mariadb.service
    keep_alive slurmctld slurmdbd.service
    start_history
elif [[ -e /usr/sbin/slurmdbd && -e /var/lib/gcluster/baked/$GCLUSTER_PLUGIN ]]; then
    # A baked image also has the master's packages.
    SYSTEMCTL_SKIP_SYSV=1 systemctl disable --quiet --now mariadb
fi
