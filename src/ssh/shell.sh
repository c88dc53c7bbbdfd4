# shellcheck shell=bash
# What the root shell knows before its first step. Processes are most of set-up's cost, so it starts few.
# Where TEXT is left out, stdin has it in base64.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
unset SUDO_USER SUDO_UID SUDO_GID SUDO_COMMAND
umask 022
cd / || exit

programs=()

# put PATH MODE [TEXT]. A file that is there already is replaced in one step.
put() {
    local file=$1 old=
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    [[ $2 != 755 ]] || programs+=("$1")
    if [[ -e $1 || -L $1 ]]; then
        if [[ $2 == 755 && ${3-} ]] && ! LC_ALL=C IFS= read -r -d '' old <"$1" && [[ $old == "$3" ]]; then return; fi
        file=$1.new
    fi
    [[ $2 != ?00 ]] || umask 077
    if (($# > 2)); then printf '%s' "$3"; else base64 -d; fi >"$file" || { rm -f "$file" && return 1; }
    umask 022
    [[ $2 != 700 && ($2 != 755 || $file == "$1") ]] || chmod "$2" "$file"
    [[ $file == "$1" ]] || mv -f "$file" "$1"
}

begin() {
    ((${#programs[@]} == 0)) || chmod 755 "${programs[@]}"
    echo # ends whatever a login script left unfinished
}

# run_own SECONDS TEXT
run_own() {
    local flags=-c
    [[ $2 != '#!/bin/bash -e'* ]] || flags=-ec
    begin
    exec timeout --kill-after 5 "$1" bash --norc $flags "$2" gcluster </dev/null
}

# renew FOLDER OWNER
renew() {
    rm -rf "$1"
    install -d -m 700 -o "$2" "$1"
}

# run USER SECONDS [TEXT]. The script goes under /var because /run and /tmp may forbid running programs.
run() {
    local script=/var/lib/gcluster/run/$BASHPID status=0 become=()
    put "$script" 700 "${@:3}"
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
    begin
    timeout --kill-after 5 "$2" "${become[@]}" "$script" </dev/null || status=$?
    ((status == 0)) || unfinished=""
    rm -f "$script" ${unfinished:+"$unfinished"}
    return $status
}
