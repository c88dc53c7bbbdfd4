#!/bin/bash
# Uses the Open MPI that the image has, or installs the distribution's.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# Amazon's build comes first: it is the one that can use EFA, and that its images' profiles select.
find_mpi() {
    local folder
    for folder in /opt/amazon/openmpi/bin /opt/amazon/openmpi5/bin /usr/bin /usr/lib64/openmpi/bin \
        /opt/openmpi/bin /usr/local/openmpi/bin /usr/local/mpi/bin /usr/local/bin; do
        if [[ -x $folder/ompi_info && -x $folder/mpirun ]]; then
            echo "$folder"
            return
        fi
    done
    return 1
}

link() { gcluster_note_file "/usr/local/bin/${1##*/}" && ln -sf "$1" /usr/local/bin/; }

bin=$(find_mpi) || {
    gcluster_install apt:openmpi-bin apt:libopenmpi-dev apt:libc6-dev dnf:openmpi dnf:openmpi-devel gcc
    bin=$(find_mpi) || gcluster_fail "Open MPI was installed, but its commands are nowhere to be found"
}

# A shell that sshd starts for a command reads no profile, but does search /usr/local/bin.
if [[ $bin != /usr/bin && $bin != /usr/local/bin ]]; then
    for program in "$bin"/{mpi*,ompi_info,orte*,prte*,prun}; do
        [[ ! -x $program ]] || link "$program"
    done
    printf '%s\n' "${bin%/bin}"/lib{,64} | gcluster_write /etc/ld.so.conf.d/gcluster-mpi.conf
    ldconfig
fi
[[ $(mpirun --version 2>&1) == *"Open MPI"* ]] ||
    gcluster_fail "\`mpirun\` on this image is another MPI's; make Open MPI the default, or remove the mpi plugin"

build_check() { mpicc -O1 "$GCLUSTER_PLUGIN_DIR/ranks.c" -o /usr/local/lib/gcluster/mpi-ranks; }
if ! build_check 2>/dev/null; then
    # The image has the runtime only.
    gcluster_install gcc apt:libc6-dev
    case $bin in
    /usr/bin) gcluster_install apt:libopenmpi-dev ;;
    /usr/lib64/*) gcluster_install dnf:openmpi-devel && for program in "$bin"/mpi*; do link "$program"; done ;;
    esac
    build_check
fi
