#!/bin/bash
# Installs the distribution's Slurm, and on the master the database that keeps the job history.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

[[ $(gcluster_package_manager) == apt ]] || gcluster_fail "this image does not package Slurm; use Ubuntu or Debian"
# Slurm's PMIx plugin opens the library by the name that only the development package has.
packages=(munge slurmd slurm-client libpmix-dev)
[[ $GCLUSTER_ROLE != master ]] || packages+=(slurmctld slurmdbd mariadb-server)
gcluster_install "${packages[@]}"
