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
packages=(munge slurmd slurm-client)
# Newer releases call it libpmix2t64, which apt finds under this name and dpkg does not.
compgen -G '/usr/lib/*/libpmix.so.2' >/dev/null || packages+=(libpmix2)
[[ $GCLUSTER_ROLE != master ]] || packages+=(slurmctld slurmdbd mariadb-server)
gcluster_install "${packages[@]}"

# Slurm opens PMIx by a name that only libpmix-dev has, and that package brings dozens more.
for library in /usr/lib/*/{,pmix2/lib/}libpmix.so.2; do
    [[ ! -e $library || -e ${library%.2} ]] || { gcluster_note_file "${library%.2}" && ln -sf libpmix.so.2 "${library%.2}"; }
done
