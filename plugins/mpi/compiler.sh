#!/bin/bash
# Linked under the names of the compilers that a node has yet to get. It has them installed, and runs the one that was meant.
set -euo pipefail
real=/usr/bin/${0##*/}
has_c_compiler() { [[ $real != */mpi* && -x $real && -e /usr/include/stdio.h ]]; }

# A package's script may run a compiler, as DKMS does, and must not wait for the package manager that runs it.
if [[ ! ${DPKG_MAINTSCRIPT_PACKAGE-} ]] && ! has_c_compiler; then
    # Build systems read what a compiler prints.
    [[ ! -t 2 ]] || echo "gcluster: installing the compilers and MPI's headers on $HOSTNAME first" >&2
    # As a service, one install serves all callers, and outlives any that is killed.
    if ! /usr/bin/sudo -n /usr/bin/systemctl start gcluster-compilers </dev/null &>/dev/null; then
        echo "gcluster: cannot install the compilers on $HOSTNAME; \`sudo journalctl -u gcluster-compilers\` there says why" >&2
        exit 1
    fi
fi
exec "$real" "$@"
