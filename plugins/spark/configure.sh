#!/bin/bash
# Runs Spark's master and workers as services, sized from the node.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/spark/connectors.sh
source "$GCLUSTER_PLUGIN_DIR/connectors.sh"

read -r cores memory_mb < <(python3 "$GCLUSTER_PLUGIN_DIR/settings.py" worker)
worker_options=""
if ((GCLUSTER_GPUS > 0)); then
    worker_options="-Dspark.worker.resource.gpu.amount=$GCLUSTER_GPUS"
    worker_options+=" -Dspark.worker.resource.gpu.discoveryScript=$GCLUSTER_PLUGIN_DIR/gpus.sh"
fi
gcluster_write /etc/spark/spark-env.sh <<END
# Written by gcluster from /opt/spark's archive $(</opt/spark/.archive)
export JAVA_HOME=/opt/spark/java
export SPARK_LOCAL_HOSTNAME=$GCLUSTER_NODE
export SPARK_LOCAL_DIRS=/scratch/spark
export SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false -Dspark.worker.timeout=30"
export SPARK_WORKER_CORES=$cores
export SPARK_WORKER_MEMORY=${memory_mb}m
export SPARK_WORKER_DIR=/scratch/spark/work
export SPARK_WORKER_OPTS="-Dspark.worker.cleanup.enabled=true -Dspark.worker.timeout=30 $worker_options"
export CUDA_DEVICE_ORDER=PCI_BUS_ID
[ ! -x /opt/python/bin/python ] || export PYSPARK_PYTHON="\${PYSPARK_PYTHON:-/opt/python/bin/python}"
END

# service NAME CLASS ARGUMENT...
service() {
    gcluster_service "$1" <<END
[Unit]
Description=$1
After=network-online.target gcluster-boot.service
StartLimitIntervalSec=0

[Service]
User=$GCLUSTER_USER
Environment=SPARK_HOME=/opt/spark SPARK_CONF_DIR=/etc/spark
# Instance store may come back empty.
ExecStartPre=+/usr/bin/install -d -m 1777 /scratch/spark
ExecStart=/opt/spark/bin/spark-class org.apache.spark.deploy.${*:2}
SuccessExitStatus=143
Restart=always
RestartSec=3
LimitNOFILE=1000000

[Install]
WantedBy=multi-user.target
END
}

gcluster_private_ports spark 7077 8080-8081
gcluster_note_folder /scratch/spark
if wants_connector && [[ $GCLUSTER_ROLE == master ]]; then fetch_connector; fi
[[ $GCLUSTER_ROLE != master ]] || service spark-master master.Master --host master
! $GCLUSTER_RUNS_JOBS || service spark-worker worker.Worker spark://master:7077
