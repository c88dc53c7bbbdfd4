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
    systemctl enable --quiet --now mariadb
    # The database knows slurmdbd by its uid, so there is no password to keep.
    mariadb <<END
CREATE DATABASE IF NOT EXISTS slurm_acct_db;
CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket;
GRANT ALL ON slurm_acct_db.* TO slurm@localhost;
END
    gcluster_write /etc/slurm/slurmdbd.conf 600 <<END
DbdHost=master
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

keep_alive slurmd "remote-fs.target gcluster-nvidia.service"
if [[ $GCLUSTER_ROLE == master ]]; then
    keep_alive slurmdbd mariadb.service
    keep_alive slurmctld slurmdbd.service
    start_history
elif [[ -e /usr/sbin/slurmdbd && -e /var/lib/gcluster/baked/$GCLUSTER_PLUGIN ]]; then
    # A baked image also has the master's packages.
    systemctl disable --quiet --now mariadb
fi
