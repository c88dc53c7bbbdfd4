#!/bin/bash
# Each user reaches the master from this node with no prompt, and is the same user there.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/users/accounts.sh
source "$GCLUSTER_PLUGIN_DIR/accounts.sh"

for user in $(listed_users); do
    gcluster_await 30 runuser -u "$user" -- ssh -n -o BatchMode=yes master "test \$(id -u) = $(id -u "$user")" ||
        gcluster_fail "$user cannot reach the master from here, or has another uid there"
done
