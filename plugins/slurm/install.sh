#!/bin/bash
# Installs the distribution's Slurm, and on the master the database that keeps the job history.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

[[ $(gcluster_package_manager) == apt ]] || gcluster_fail "this image does not package Slurm; use Ubuntu or Debian"
! gcluster_ran_before munge || gcluster_fail "this host runs its own munge, whose key gcluster will not replace"
if [[ $GCLUSTER_ROLE == master ]] && gcluster_ran_before mariadb mysql; then
    gcluster_fail "this host runs its own database, which gcluster will not touch; make another host the master"
fi
gcluster_private_ports slurm 6817-6819
# Slurm's PMIx plugin opens the library by the name that only the development package has.
packages=(munge slurmd slurm-client libpmix-dev)
[[ $GCLUSTER_ROLE != master ]] || packages+=(slurmctld slurmdbd mariadb-server)
gcluster_install "${packages[@]}"
