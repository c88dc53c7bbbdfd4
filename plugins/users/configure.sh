#!/bin/bash
# Makes the accounts on the master, each with a key of its own for reaching the other nodes.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/users/accounts.sh
source "$GCLUSTER_PLUGIN_DIR/accounts.sh"

# From the name, so that files on a share keep their owner in the next cluster.
free_uid() {
    local uid
    read -r uid _ < <(cksum <<<"$1")
    uid=$((20000 + uid % 30000))
    while getent passwd $uid >/dev/null || getent group $uid >/dev/null; do uid=$((uid + 1)); done
    echo $uid
}

touch $accounts
for user in $(listed_users); do
    if ! grep -q "^$user " $accounts; then
        ! id "$user" &>/dev/null || gcluster_fail "the cluster already has a user $user; choose another name"
        echo "$user $(free_uid "$user")" >>$accounts
    fi
    add_account "$user" "$(awk -v user="$user" '$1 == user { print $2 }' $accounts)" --create-home
    chmod 750 "/home/$user"
    # The public half is written last.
    if [[ ! -s $trust/id/$user.pub ]]; then
        rm -f "$trust/id/$user"
        ssh-keygen -q -t ed25519 -N '' -C "$user" -f "$trust/id/$user"
    fi
    ! $GCLUSTER_SHARE_HOME || gcluster_share "/home/$user"
done
