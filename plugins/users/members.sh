#!/bin/bash
# Gives every node the master's accounts. One that is no longer listed keeps its files, and loses its access.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/users/accounts.sh
source "$GCLUSTER_PLUGIN_DIR/accounts.sh"

listed=$(listed_users) files=("$accounts")
for user in $listed; do files+=("$trust/id/$user" "$trust/id/$user.pub"); done
if [[ $GCLUSTER_ROLE == worker ]]; then
    # Unpacked in place, a copy that is cut short would take the keys that are there.
    stage=$(mktemp -d -p /run)
    trap 'rm -rf "$stage"' EXIT
    gcluster_on_master tar --create --directory / "${files[@]#/}" | tar --extract --directory "$stage"
    for file in "${files[@]}"; do
        mode=$(stat -c %a "$stage$file")
        gcluster_write "$file" "$mode" <"$stage$file"
    done
fi

while read -r user uid; do
    if [[ " $listed " != *" $user "* ]]; then
        # This also shuts out keys in the user's own ~/.ssh.
        ! id "$user" &>/dev/null || usermod --expiredate 1 "$user"
        continue
    fi
    if $GCLUSTER_SHARE_HOME; then
        add_account "$user" "$uid" --no-create-home
        [[ $GCLUSTER_ROLE == master ]] || gcluster_share "/home/$user"
    else
        add_account "$user" "$uid" --create-home
    fi
    [[ ! $(getent shadow "$user" | cut -d: -f8) ]] || usermod --expiredate '' "$user"
    chown "$user" "$trust/id/$user"
    { cat "$trust/id/$user.pub" "$GCLUSTER_OPT_KEYS/$user" 2>/dev/null || true; } |
        gcluster_write "$trust/authorized_keys/$user"
done <$accounts
# Only now do these accounts exist, whose ports are all private.
gcluster_private_ports users
gcluster_write /etc/sudoers.d/gcluster-users 440 < <(sed '/./ s/$/ ALL=(ALL) NOPASSWD:ALL/' <<<"$GCLUSTER_OPT_SUDO")
