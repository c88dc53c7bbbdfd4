# shellcheck shell=bash
# What the root shell knows before its first step. Both functions read base64 from stdin.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
unset SUDO_USER SUDO_UID SUDO_GID SUDO_COMMAND
umask 022
cd / || exit

# put PATH MODE
put() {
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    (umask 077 && exec base64 -d >"$1.new")
    chmod "$2" "$1.new"
    mv -f "$1.new" "$1"
}

# run USER SECONDS. The script goes under /var because /run and /tmp may forbid running programs.
run() {
    local script=/var/lib/gcluster/run/$BASHPID status=0 become=()
    put "$script" 700
    if [[ $1 != root ]]; then
        chown "$1" "$script"
        cd "$(getent passwd "$1" | cut -d: -f6)" || return
        become=(runuser -u "$1" --)
    fi
    echo # ends whatever a login script left unfinished
    timeout --kill-after 5 "$2" "${become[@]}" "$script" </dev/null || status=$?
    rm -f "$script"
    return $status
}
