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

# An image is there to save installs, and an existing host must be given back whole at any moment.
compilers_can_wait() {
    [[ $GCLUSTER_OPT_COMPILERS_AT_START == false && ${GCLUSTER_BAKING-} == false && $(gcluster_package_manager) == apt ]] &&
        ! gcluster_is_existing_host && /usr/bin/python3 -ISc 'import ctypes' 2>/dev/null
}

install_on_first_use() {
    local name
    gcluster_write /etc/systemd/system/gcluster-compilers.service <<END
[Unit]
Description=Installs the compilers and MPI's headers

[Service]
Type=oneshot
Environment=GCLUSTER_LIB=$GCLUSTER_LIB
ExecStart=/bin/bash $GCLUSTER_PLUGIN_DIR/install-compilers.sh
END
    gcluster_write /etc/sudoers.d/gcluster-compilers 440 <<<'ALL ALL=(root) NOPASSWD: /usr/bin/systemctl start gcluster-compilers'
    gcluster_write /usr/local/lib/gcluster/compiler 755 <"$GCLUSTER_PLUGIN_DIR/compiler.sh"
    for name in cc gcc cpp c89 c99 mpi{cc,CC,c++,cxx,fort,f77,f90}; do
        [[ -e /usr/local/bin/$name ]] || ln -sf /usr/local/lib/gcluster/compiler "/usr/local/bin/$name"
    done
    gcluster_write /usr/local/lib/gcluster/mpi-ranks 755 <"$GCLUSTER_PLUGIN_DIR/ranks.py"
}

bin=$(find_mpi) || {
    compilers=(apt:libopenmpi-dev apt:libc6-dev dnf:openmpi-devel gcc)
    ! compilers_can_wait || compilers=()
    gcluster_install apt:openmpi-bin dnf:openmpi "${compilers[@]}"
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
if [[ $bin == /usr/bin ]] && ! gcluster_is_installed libopenmpi-dev && gcluster_is_installed openmpi-bin && compilers_can_wait; then
    install_on_first_use
elif ! build_check 2>/dev/null; then
    # The image has the runtime only.
    gcluster_install gcc apt:libc6-dev
    case $bin in
    /usr/bin) gcluster_install apt:libopenmpi-dev ;;
    /usr/lib64/*) gcluster_install dnf:openmpi-devel && for program in "$bin"/mpi*; do link "$program"; done ;;
    esac
    build_check
fi
