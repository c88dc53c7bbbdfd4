# shellcheck shell=bash
# The helpers for apt and dnf. Part of lib.sh.

# Prints the distribution and its version, such as "ubuntu 24.04".
gcluster_distribution() {
    # shellcheck disable=SC1091
    (source /etc/os-release && echo "${ID-} ${VERSION_ID-}")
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

gcluster_is_installed() {
    if [[ $(gcluster_package_manager) == apt ]]; then
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' -- "$1" 2>/dev/null) == installed ]]
    else
        rpm --query --quiet -- "$1" 2>/dev/null
    fi
}

# gcluster_install PACKAGE...: a name written apt:NAME or dnf:NAME is for that package manager only.
gcluster_install() {
    local manager word packages=()
    manager=$(gcluster_package_manager) || exit
    for word; do
        case $word in
        "$manager":*) word=${word#*:} ;;
        apt:* | dnf:*) continue ;;
        esac
        gcluster_is_installed "$word" || packages+=("$word")
    done
    ((${#packages[@]})) || return 0
    echo "installing ${packages[*]}"
    if [[ $manager == dnf ]]; then
        gcluster_patiently dnf install -y -q "${packages[@]}"
        return
    fi
    [[ -e /run/gcluster-apt-updated ]] || gcluster_refresh
    local install=(apt-get -q -o Acquire::Retries=3 install -y --no-install-recommends -o Dpkg::Options::=--force-confold)
    ! gcluster_is_existing_host || install+=(--no-remove)
    # A reboot or a killed start may have cut an install short.
    [[ ! $(ls -A /var/lib/dpkg/updates) ]] || gcluster_patiently dpkg --configure --pending || true
    gcluster_patiently "${install[@]}" "${packages[@]}" && return
    rm -f /run/gcluster-apt-updated
    return 1
}

# For /usr/bin/python3.
gcluster_install_boto3() {
    /usr/bin/python3 -c 'import boto3' 2>/dev/null || gcluster_install python3-boto3
}

# Reads apt's lists again, as is needed after adding a source.
gcluster_refresh() {
    # One broken repository must not block packages from the others.
    gcluster_patiently apt-get -q -o Acquire::Retries=3 update || true
    touch /run/gcluster-apt-updated
}

# gcluster_patiently COMMAND...: runs a package command in its turn, and again while first-boot
# updates hold a lock, for up to GCLUSTER_LOCK_SECONDS.
gcluster_patiently() (
    patience=${GCLUSTER_LOCK_SECONDS:-600}
    # cloud-init may still be choosing the mirror. Its verdict on the boot is not our concern.
    if [[ -d /run/cloud-init ]]; then timeout "$patience" cloud-init status --wait &>/dev/null || true; fi
    exec 7>/run/gcluster-packages.lock
    flock 7
    output=$(mktemp) deadline=$((SECONDS + patience))
    _gcluster_note_packages before
    trap 'rm -f "$output"; _gcluster_note_packages after' EXIT
    set -o pipefail
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l NEEDRESTART_SUSPEND=1 LC_ALL=C
    until "$@" 7>&- 2>&1 | tee "$output"; do
        grep -qE 'Could not get lock|Unable to (acquire|lock)|transaction lock|lock (was|is) locked' "$output" || exit 1
        ((SECONDS < deadline)) || gcluster_fail "another package manager has held its lock for over $patience s"
        echo "waiting for another package manager to finish"
        sleep 3
    done
)
