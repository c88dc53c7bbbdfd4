# shellcheck shell=bash
# What the root shell knows before its first step. `put` and `run` read base64 from stdin.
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

# renew FOLDER OWNER
renew() {
    rm -rf "$1"
    install -d -m 700 -o "$2" "$1"
}

# run USER SECONDS. The script goes under /var because /run and /tmp may forbid running programs.
run() {
    local script=/var/lib/gcluster/run/$BASHPID status=0 become=()
    put "$script" 700
    if [[ $1 != root ]]; then
        chown "$1" "$script"
        cd "$(getent passwd "$1" | cut -d: -f6)" || return
        become=(runuser -u "$1" --)
        local file
        for file in /etc/gcluster/path.d/*; do [[ ! -e $file ]] || PATH=$(<"$file"):$PATH; done
    fi
    # A phase that was cut short may have changed a file, and not yet restarted what reads it.
    local unfinished=${GCLUSTER_PHASE:+/run/gcluster/unfinished.$GCLUSTER_PLUGIN.$GCLUSTER_PHASE}
    [[ ! -e $unfinished ]] || export gcluster_changed=true
    [[ ! $unfinished ]] || : >"$unfinished"
    echo # ends whatever a login script left unfinished
    timeout --kill-after 5 "$2" "${become[@]}" "$script" </dev/null || status=$?
    ((status == 0)) || unfinished=""
    rm -f "$script" ${unfinished:+"$unfinished"}
    return $status
}
