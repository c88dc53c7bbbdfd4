#!/bin/bash
# Runs the daemons, and on the master makes the queue, the parallel environment and the GPU consumable.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/sge/qconf.sh
source "$GCLUSTER_PLUGIN_DIR/qconf.sh"

# service NAME PROGRAM: the packages' init scripts cannot tell that a daemon has died.
service() {
    if [[ ! -e /etc/systemd/system/$1.service ]]; then
        systemctl stop "$1" || true
        gcluster_await 30 bash -c "! pkill -KILL -x $2"
    fi
    gcluster_service "$1" <<END
[Unit]
Description=Grid Engine's $2
After=network-online.target remote-fs.target gcluster-boot.service gcluster-nvidia.service
StartLimitIntervalSec=0

[Service]
Environment=SGE_ROOT=/var/lib/gridengine SGE_CELL=default SGE_ND=1
RuntimeDirectory=gridengine
RuntimeDirectoryPreserve=yes
ExecStartPre=/bin/chown sgeadmin /run/gridengine
ExecStart=/usr/sbin/$2
StandardOutput=null
KillMode=process
Restart=always
RestartSec=3
LimitMEMLOCK=infinity

[Install]
WantedBy=multi-user.target
END
}

# These are made once, so that what the user has changed with qconf stays.
define_cluster() {
    qconf -sc | grep -q '^gpu ' || amend -Mc < <(qconf -sc && echo 'gpu gpu INT <= YES YES 0 0')
    qconf -shgrp @allhosts &>/dev/null || amend -Ahgrp <<<$'group_name @allhosts\nhostlist NONE'
    qconf -sp orte &>/dev/null || amend -Ap <"$GCLUSTER_PLUGIN_DIR/orte"
    ! qconf -sq all.q &>/dev/null || return 0
    amend -Msconf < <(qconf -ssconf | with schedule_interval 0:0:5 flush_submit_sec 1 flush_finish_sec 1)
    # Slots already keep a node from being overfilled, and a container would report the whole machine's load.
    amend -Aq < <(qconf -sq | with qname all.q hostlist @allhosts pe_list orte load_thresholds NONE \
        shell /bin/bash tmpdir /scratch prolog root@/usr/local/lib/gcluster/sge-assign-gpus)
}

install -m 755 "$GCLUSTER_PLUGIN_DIR/assign-gpus.sh" /usr/local/lib/gcluster/sge-assign-gpus
if [[ $GCLUSTER_ROLE == master ]]; then
    note_addresses
    service gridengine-master sge_qmaster
    gcluster_await 60 qconf -sh
    define_cluster
elif [[ -e /usr/sbin/sge_qmaster ]]; then
    # A baked image also has the master's packages.
    systemctl disable --quiet --now gridengine-master 2>/dev/null || true
fi
if $GCLUSTER_RUNS_JOBS; then
    service gridengine-exec sge_execd
else
    systemctl disable --quiet --now gridengine-exec 2>/dev/null
fi
