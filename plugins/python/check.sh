#!/bin/bash
# The environment's Python must be the one that a shell finds, and must see its packages here too.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

[[ $(command -v python) == /opt/python/bin/python ]] || gcluster_fail "\`python\` is not /opt/python's"
python -m pip --version ||
    gcluster_fail "the environment does not run here; give all nodes one image, or set \`version\` under [plugin.python]"
