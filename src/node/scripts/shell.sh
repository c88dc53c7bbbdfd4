# shellcheck shell=bash
# What the root shell knows before its first step. Processes are most of set-up's cost, so it starts few.
# Where TEXT is left out, stdin has it in base64.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
unset SUDO_USER SUDO_UID SUDO_GID SUDO_COMMAND
umask 022
cd / || exit
# Bash keeps a long here-string in a file, and the disk may be full. Not exported.
: "${TMPDIR:=/run}"

programs=()

# put PATH MODE [TEXT]. A file that is there already is replaced in one step.
put() {
    local file=$1 old encoded
    (($# > 2)) || LC_ALL=C read -r encoded
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    [[ $2 != 755 ]] || programs+=("$1")
    if [[ -e $1 || -L $1 ]]; then
        if [[ $2 == 755 && ${3-} ]] && ! LC_ALL=C IFS= read -r -d '' old <"$1" && [[ $old == "$3" ]]; then return; fi
        file=$1.new
    fi
    [[ $2 != ?00 ]] || umask 077
    if ! content "$@" >"$file"; then
        umask 022
        rm -f "$file"
        overwrite "$@" && return
        echo "cannot write $1" >&2
        return 1
    fi
    umask 022
    [[ $2 != 700 && ($2 != 755 || $file == "$1") ]] || chmod "$2" "$file"
    [[ $file == "$1" ]] || mv -f "$file" "$1"
}

content() { if (($# > 2)); then printf '%s' "$3"; else base64 -d <<<"$encoded"; fi; }

# On a full disk, the old file's own blocks may do. Any growth comes first, so that a failure leaves it whole.
overwrite() {
    [[ $2 == 6?? && -f $1 && ! -L $1 ]] || return
    local old new
    old=$(stat -c %s "$1") && new=$(content "$@" | wc -c) || return
    printf '%*s' $((new > old ? new - old : 0)) '' >>"$1" || { truncate -s "$old" "$1" && return 1; } || return
    content "$@" | dd of="$1" bs=16M iflag=fullblock conv=notrunc status=none && truncate -s "$new" "$1"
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

# run USER SECONDS [TEXT]. The script goes under /run, which has room when the disk is full. That may forbid
# running programs, so its #! line is read here, as the kernel would.
run() {
    local script=/run/gcluster/scripts/$BASHPID status=0 become=() interpreter argument
    put "$script" 700 "${@:3}"
    read -r interpreter <"$script" || true
    read -r interpreter argument <<<"${interpreter#??}"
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
    timeout --kill-after 5 "$2" "${become[@]}" "$interpreter" ${argument:+"$argument"} "$script" </dev/null || status=$?
    ((status == 0)) || unfinished=""
    rm -f "$script" ${unfinished:+"$unfinished"}
    return $status
}
