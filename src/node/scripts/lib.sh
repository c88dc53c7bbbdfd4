# shellcheck shell=bash
# Helpers for gcluster's own scripts and for plugins: source "$GCLUSTER_LIB".

gcluster_fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Prints apt or dnf.
gcluster_package_manager() {
    local family
    # shellcheck disable=SC1091
    family=$(source /etc/os-release && echo "${ID-} ${ID_LIKE-}")
    case " $family " in
    *" debian "* | *" ubuntu "*) echo apt ;;
    *" amzn "* | *" fedora "* | *" rhel "*) echo dnf ;;
    *) gcluster_fail "gcluster can install packages on Debian, Ubuntu and Amazon Linux, but this is: $family" ;;
    esac
}

# gcluster_install PACKAGE...: a name written apt:NAME or dnf:NAME is for that package manager only.
gcluster_install() {
    local manager word packages=()
    manager=$(gcluster_package_manager) || exit
    for word; do
        case $word in
        "$manager":*) packages+=("${word#*:}") ;;
        apt:* | dnf:*) ;;
        *) packages+=("$word") ;;
        esac
    done
    ((${#packages[@]})) || return 0
    echo "installing ${packages[*]}"
    # cloud-init may still be choosing the mirror. Its verdict on the boot is not our concern.
    if [[ -d /run/cloud-init ]]; then timeout 600 cloud-init status --wait &>/dev/null || true; fi
    if [[ $manager == dnf ]]; then
        _gcluster_patiently dnf install -y -q "${packages[@]}"
        return
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l apt-get -q -o Acquire::Retries=3)
    # One broken repository must not block packages from the others.
    [[ -e /run/gcluster-apt-updated ]] || _gcluster_patiently "${apt[@]}" update || true
    _gcluster_patiently "${apt[@]}" install -y --no-install-recommends -o Dpkg::Options::=--force-confold "${packages[@]}" || return
    touch /run/gcluster-apt-updated
}

# Runs a package command again for as long as first-boot updates hold a lock, up to ten minutes.
_gcluster_patiently() {
    local output deadline=$((SECONDS + 600))
    output=$(mktemp)
    until (set -o pipefail && LC_ALL=C "$@" 2>&1 | tee "$output"); do
        if ((SECONDS > deadline)) || ! grep -qE 'Could not get lock|Unable to (acquire|lock)|transaction lock' "$output"; then
            rm -f "$output"
            return 1
        fi
        echo "waiting for another package manager to finish"
        sleep 3
    done
    rm -f "$output"
}

# gcluster_write FILE [MODE] <CONTENT: replaces FILE in one step. Sets gcluster_changed if it differed.
gcluster_write() {
    [[ -d ${1%/*} ]] || mkdir -p "${1%/*}"
    (umask 077 && cat >"$1.new")
    chmod "${2:-644}" "$1.new"
    # shellcheck disable=SC2034 # for the caller
    [[ -e $1 && $(<"$1") == "$(<"$1.new")" ]] || gcluster_changed=true
    mv -f "$1.new" "$1"
}

# gcluster_block FILE NAME [top] <CONTENT: keeps CONTENT in a marked block, and leaves the rest alone.
gcluster_block() {
    local begin="# BEGIN gcluster $2" end="# END gcluster $2" block rest="" line inside=false
    block=$begin$'\n'$(cat)$'\n'$end$'\n'
    if [[ -e $1 ]]; then
        while IFS= read -r line || [[ $line ]]; do
            [[ $line != "$begin" ]] || inside=true
            $inside || rest+=$line$'\n'
            [[ $line != "$end" ]] || inside=false
        done <"$1"
    fi
    local text=$rest$block
    [[ ${3-} != top ]] || text=$block$rest
    # In a container /etc/hosts is a mount, which can be rewritten but not replaced.
    if [[ -e $1 ]] && mountpoint -q "$1"; then
        printf '%s' "$text" >"$1"
    else
        gcluster_write "$(realpath -m "$1")" < <(printf '%s' "$text")
    fi
}

# gcluster_service NAME <UNIT: installs and starts a service, and restarts it only after a change.
gcluster_service() {
    gcluster_write "/etc/systemd/system/$1.service"
    systemctl enable --quiet "$1"
    if [[ ${gcluster_changed-} ]]; then systemctl restart "$1"; else systemctl start "$1"; fi
}

# Prints this node's network, such as 172.31.0.0/20.
gcluster_subnet() {
    ip -o -4 route show scope link src "$GCLUSTER_NODE_IP" | awk '$1 ~ "/" && !seen++ { print $1 }'
}
