# shellcheck shell=bash
# Helpers for gcluster's own scripts and for plugins: source "$GCLUSTER_LIB".

# shellcheck source=src/node/scripts/lib-host.sh
source "${BASH_SOURCE[0]%/*}/lib-host.sh"
# shellcheck source=src/node/scripts/lib-packages.sh
source "${BASH_SOURCE[0]%/*}/lib-packages.sh"
# shellcheck source=src/node/scripts/lib-sharing.sh
source "${BASH_SOURCE[0]%/*}/lib-sharing.sh"
# shellcheck source=src/node/scripts/lib-transfer.sh
source "${BASH_SOURCE[0]%/*}/lib-transfer.sh"

gcluster_fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# gcluster_warn TEXT: shows one line to the user, even though the script goes on.
gcluster_warn() { echo "@gcluster warning=${1//$'\n'/ }"; }

# Ends the script. gcluster reboots the node, and runs the script again.
gcluster_reboot() {
    ! gcluster_is_existing_host || gcluster_fail "this step needs a reboot, and gcluster reboots no host of yours; reboot it, and run this again"
    echo "@gcluster reboot=true"
    exit 0
}

# _gcluster_unwritten FILE PART: ends the script, also one that does not check statuses.
_gcluster_unwritten() {
    rm -f "$2"
    gcluster_fail "cannot write $1"
}

# _gcluster_holds FILE TEXT
_gcluster_holds() {
    local held
    [[ -e $1 ]] && ! LC_ALL=C IFS= read -r -d '' held <"$1" && [[ $held == "$2" ]]
}

# gcluster_write FILE [MODE] <CONTENT: replaces FILE in one step. Sets gcluster_changed if it differed.
gcluster_write() {
    gcluster_note_file "$1"
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    { (umask 077 && cat >"$1.new") && chmod "${2:-644}" "$1.new"; } || _gcluster_unwritten "$1" "$1.new"
    # shellcheck disable=SC2034 # for the caller
    { [[ -e $1 && $(<"$1") == "$(<"$1.new")" ]]; } 2>/dev/null || gcluster_changed=true
    mv -f "$1.new" "$1" || _gcluster_unwritten "$1" "$1.new"
}

# _gcluster_put FILE [UMASK] <TEXT: like that, for a short text, with hardly a process started. A new file is written
# in place.
_gcluster_put() {
    local text old='' file=$1
    LC_ALL=C IFS= read -r -d '' text || true
    gcluster_note_file "$1"
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    if [[ -e $1 ]]; then
        LC_ALL=C IFS= read -r -d '' old <"$1" || true
        [[ $old != "$text" ]] || return 0
        file=$1.new
    fi
    gcluster_changed=true
    (umask "${2:-022}" && printf '%s' "$text" >"$file") || _gcluster_unwritten "$1" "$file"
    [[ $file != "$1" ]] || return 0
    ! gcluster_is_existing_host || cp --attributes-only --preserve=all --no-preserve=timestamps "$1" "$file"
    ! mv -f "$file" "$1" 2>/dev/null || return 0
    # In a container /etc/hosts is a mount, which can be rewritten but not replaced.
    rm "$file"
    printf '%s' "$text" >"$1" || { printf '%s' "$old" >"$1" || true; gcluster_fail "cannot write $1"; }
}

# gcluster_block FILE NAME [top] <CONTENT: keeps CONTENT in a marked block, and leaves the rest alone.
gcluster_block() {
    local begin="# BEGIN gcluster $2" end="# END gcluster $2" block rest="" line inside=false
    LC_ALL=C IFS= read -r -d '' block || true
    while [[ $block == *$'\n' ]]; do block=${block%$'\n'}; done
    block=$begin$'\n'$block$'\n'$end$'\n'
    if [[ -e $1 ]]; then
        while IFS= read -r line || [[ $line ]]; do
            [[ $line != "$begin" ]] || inside=true
            $inside || rest+=$line$'\n'
            [[ $line != "$end" ]] || inside=false
        done <"$1"
    fi
    local text=$rest$block file=$1
    [[ ${3-} != top ]] || text=$block$rest
    [[ ! -L $file && $file == /* ]] || file=$(realpath -m "$file")
    gcluster_note_file "$file" blocks
    _gcluster_put "$file" <<<"${text%$'\n'}"
}

# The names go above any line that maps one of them to loopback. An existing host's own lines stay first, since they
# decide the names by which it knows its neighbours.
_gcluster_name_nodes() {
    local name address lines='' place=top
    ! gcluster_is_existing_host || [[ ${HOSTNAME%%.*} =~ ^(master|node[0-9]{3})$ ]] || place=bottom
    while read -r name address _; do lines+="$address $name"$'\n'; done </etc/gcluster/nodes
    gcluster_block /etc/hosts hosts $place <<<"$lines"
}

_gcluster_report_baked() {
    local file hash hashes=
    for file in /var/lib/gcluster/baked/*; do
        ! read -r hash 2>/dev/null <"$file" || hashes+="$hash "
    done
    echo "@gcluster baked=$hashes"
}

# gcluster_service NAME <UNIT: installs a service, and starts it as gcluster_start does.
gcluster_service() {
    ! gcluster_ran_before "$1" || gcluster_fail "this host has its own service $1, which gcluster will not replace"
    gcluster_write "/etc/systemd/system/$1.service"
    gcluster_start "$1"
}

# gcluster_start SERVICE: starts it now and at each boot, and restarts it only after a change.
gcluster_start() {
    # An image must not start it before it is configured again.
    grep -qsx "$1" /var/lib/gcluster/services || echo "$1" >>/var/lib/gcluster/services || exit
    local reloads=${gcluster_changed-}
    if ! systemctl is-enabled --quiet "$1" 2>/dev/null; then
        # An init script is slow to enable, and unused where there is a unit too.
        SYSTEMCTL_SKIP_SYSV=1 systemctl enable --quiet --no-reload "$1" 2>/dev/null || systemctl enable --quiet "$1"
        reloads=true
    fi
    [[ ! $reloads ]] || systemctl daemon-reload
    if [[ ${gcluster_changed-} ]]; then systemctl restart "$1"; else systemctl start "$1"; fi
}

# Whether this node has a service of its own that gives credentials for S3, and spot notices.
gcluster_has_metadata_service() {
    gcluster_can_mount && grep -qsiE '^(amazon ec2|ec2)' /sys/devices/virtual/dmi/id/sys_vendor /sys/hypervisor/uuid
}

gcluster_is_on_google() {
    gcluster_can_mount && grep -qs ^Google /sys/devices/virtual/dmi/id/sys_vendor
}

# Sets GCLUSTER_HAS_ROLE, and without one keeps S3's libraries from asking some other machine for credentials.
gcluster_choose_s3_credentials() {
    export GCLUSTER_HAS_ROLE=true
    gcluster_has_metadata_service || export GCLUSTER_HAS_ROLE=false AWS_EC2_METADATA_DISABLED=true
}

# gcluster_disk_with_serial SERIAL: NVMe disks are numbered in any order, and their paths are listed beside them.
gcluster_disk_with_serial() {
    local block
    for block in /sys/block/*; do
        [[ -b /dev/${block##*/} && -e $block/device/serial && $(tr -d ' -' <"$block/device/serial") == "$1" ]] || continue
        echo "/dev/${block##*/}"
        return
    done
    return 1
}

# gcluster_hostname NODE: what that node calls itself, less any domain. Only an existing host has a name of its own.
gcluster_hostname() { awk -v node="$1" '$1 == node && $8 { sub(/\..*/, "", $8); node = $8; exit } END { print node }' /etc/gcluster/nodes; }

# Prints this node's network, such as 172.31.0.0/20.
gcluster_subnet() {
    local network
    network=$(ip -o -4 route show scope link src "$GCLUSTER_NODE_IP" | awk '$1 ~ "/" && !seen++ { print $1 }')
    # On Google Cloud an address is a /32, and no route names the network.
    [[ $network || ! -e /etc/gcluster/network ]] || network=$(</etc/gcluster/network)
    echo "${network:-$GCLUSTER_NODE_IP/32}"
}

# gcluster_environment NAME VARIABLE=VALUE...: sets them in everyone's login and other shells.
gcluster_environment() {
    printf '%s\n' "${@:2}" | gcluster_block /etc/environment "$1" || exit
}

# gcluster_path NAME FOLDER: puts FOLDER first on everyone's PATH, in login and other shells.
gcluster_path() {
    local added usual
    gcluster_write "/etc/gcluster/path.d/$1" <<<"$2"
    added=$(cat /etc/gcluster/path.d/* | paste -sd:)
    usual=$(sed -nE '/^# BEGIN gcluster path/,/^# END/d; s/^PATH="?([^"]*)"?$/\1/p' /etc/environment 2>/dev/null) || true
    gcluster_environment path "PATH=$added:${usual:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}"
    # Debian's /etc/profile starts PATH afresh.
    gcluster_write /etc/profile.d/zz-gcluster-path.sh <<<"case \$PATH in '$added':*) ;; *) export PATH='$added':\$PATH ;; esac"
}

# gcluster_publish NAME NODE PORT [PATH]: lets `gcluster forward NAME` reach a port on a node's loopback.
gcluster_publish() {
    (gcluster_write "/etc/gcluster/services/$1" 600 <<<"$2 $3 ${4-/}") || exit
}

# gcluster_await SECONDS COMMAND...: tries until it works, and then shows only its last complaint.
gcluster_await() {
    local said tries=0 deadline=$((SECONDS + $1))
    until said=$("${@:2}" 2>&1); do
        if ((SECONDS >= deadline)); then
            printf '%s\n' "$said" >&2
            return 1
        fi
        if ((++tries < 20)); then sleep 0.05; else sleep 0.3; fi
    done
}
