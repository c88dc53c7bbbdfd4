#!/bin/bash
# Run by gcluster-compilers.service, at the first use of a compiler.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# The lists from the node's start may name packages that have since been replaced. A failure has them read again.
install_compilers() { gcluster_install libopenmpi-dev libc6-dev gcc; }
install_compilers || install_compilers

# The links stay, since shells and build folders remember where they found a compiler.
for link in /usr/local/bin/*; do
    [[ ! $link -ef /usr/local/lib/gcluster/compiler ]] || ln -sf "/usr/bin/${link##*/}" "$link"
done
