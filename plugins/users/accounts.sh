# shellcheck shell=bash disable=SC2034 # the variables are for the phases
# What the phases share.

trust=/etc/ssh/gcluster
# A line per account that this plugin has made: name and uid. The master's is the truth.
accounts=/var/lib/gcluster/accounts

listed_users() {
    { ls "$GCLUSTER_OPT_KEYS" 2>/dev/null || true; printf '%s\n' "$GCLUSTER_OPT_NAMES" "$GCLUSTER_OPT_SUDO"; } | sort -u | xargs
}

# add_account NAME UID HOME_FLAG
add_account() {
    if ! id "$1" &>/dev/null; then
        gcluster_note_account "$1"
        groupadd --force --gid "$2" "$1"
        [[ $3 != --create-home ]] || gcluster_note_home "$2" "/home/$1"
        useradd --uid "$2" --gid "$1" --shell /bin/bash --password '*' "$3" "$1"
    fi
    [[ $(id -u "$1") == "$2" ]] || gcluster_fail "this node's image already has a user $1; choose another name"
}
