#!/bin/bash
# Installs conda-forge's Apptainer on the master, from which the workers copy it. Ubuntu and Debian 12 have none.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

home=/opt/apptainer platform=linux-64
if [[ -e $home/.gcluster ]]; then
    [[ $(<$home/.gcluster) != "$GCLUSTER_OPT_VERSION" ]] || exit 0
elif command -v apptainer; then
    exit 0
fi
[[ $(uname -m) != aarch64 ]] || platform=linux-aarch64
MAMBA_ROOT_PREFIX=$(mktemp -d -p /var/tmp)
export MAMBA_ROOT_PREFIX
trap 'rm -rf "$MAMBA_ROOT_PREFIX"' EXIT
micromamba=$MAMBA_ROOT_PREFIX/micromamba mirror=${GCLUSTER_OPT_CONDA_MIRROR%/} channel=conda-forge
mapfile -t urls <<<"${GCLUSTER_OPT_MICROMAMBA_URL//"{platform}"/$platform}"
gcluster_download "$micromamba" "${GCLUSTER_OPT_MICROMAMBA_CHECKSUM//"{platform}"/$platform}" "${urls[@]}"
chmod 755 "$micromamba"
[[ ! $mirror ]] || channel=$mirror/conda-forge
gcluster_note_folder $home
rm -rf $home
# A variable keeps a mirror's password out of argv.
CONDA_CHANNELS=$channel "$micromamba" create --yes --always-copy --prefix $home "apptainer=$GCLUSTER_OPT_VERSION"
rm -f $home/conda-meta/*
echo "$GCLUSTER_OPT_VERSION" >$home/.gcluster
