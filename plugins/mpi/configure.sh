#!/bin/bash
# Settings go in Open MPI's own files, which every kind of shell gets.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

hostfile=/etc/gcluster/mpi-hosts
# Left to choose, Open MPI may pick docker0, which has the same address on every node, and hang.
subnet=$(gcluster_subnet)
# A rank that feeds a GPU wants more than the one core that it would be bound to.
has_gpus=$(awk '$4 > 0 { found = 1 } END { print found ? "true" : "false" }' "$GCLUSTER_NODES_FILE")

# It would otherwise load every component first.
settings_folder() { OMPI_MCA_mca_base_component_path=/nonexistent "$1" --path all | sed -n 's/^ *Sysconfdir: //p'; }

settings=("btl_tcp_if_include = $subnet")
# Left to choose, it would fall back to TCP without a word.
((GCLUSTER_FABRIC_CARDS == 0)) || settings+=("pml = cm" "mtl = ofi" "mtl_ofi_provider_include = efa")
version=$(mpirun --version 2>&1 | sed -nE 's/.*\(Open MPI\) ([0-9]+)\..*/\1/p')
if ((version < 5)); then
    settings+=("orte_default_hostfile = $hostfile" "oob_tcp_if_include = $subnet")
    ! $has_gpus || settings+=("hwloc_base_binding_policy = none")
else
    # From version 5, the launcher is a project of its own.
    launcher=("prte_default_hostfile = $hostfile")
    # It takes the kernel's interface numbers for places in a list. In a container they are far past its end, so
    # it would match nothing, and warn at every run.
    if ip -o link | awk '$1 + 0 > last { last = $1 + 0 } END { exit last > NR }'; then
        launcher+=("prte_if_include = $subnet")
    fi
    ! $has_gpus || launcher+=("hwloc_default_binding_policy = none")
    folder=$(settings_folder "$(command -v prte_info || command -v prte-info || echo ompi_info)")
    printf '%s\n' "${launcher[@]}" | gcluster_block "$folder/prte-mca-params.conf" mpi
fi
printf '%s\n' "${settings[@]}" | gcluster_block "$(settings_folder ompi_info)/openmpi-mca-params.conf" mpi

variables=(OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
# A build that is not the distribution's, such as Amazon's, has a PMIx of its own. Under srun it would be told to use
# components that only Slurm's has.
[[ $(command -v mpirun) == /usr/bin/* ]] || variables+=("PMIX_MCA_psec=^munge" PMIX_MCA_gds=hash)
gcluster_environment mpi "${variables[@]}"
