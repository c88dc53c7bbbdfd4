# shellcheck shell=bash
# Makes a Debian base image without a container registry. Sourced after host.sh.

CACHE=${GCLUSTER_CACHE:-/var/tmp/gcluster-$EUID}

# The node image's own packages, Open MPI, and what the tests need of a cloud image.
NODE_PACKAGES=(
    systemd systemd-sysv dbus openssh-server sudo iproute2 procps ca-certificates curl
    openmpi-bin libopenmpi-dev gcc libc6-dev python3 tmux e2fsprogs
)
# What the clouds' images run beside ours, and the fake clouds' nodes so have too.
CLOUD_PACKAGES=(libpam-systemd needrestart sshguard nftables)
# What else a node may install, from the repository in its image.
OFFERED_PACKAGES=(
    default-jre-headless slurmctld slurmd slurmdbd slurm-client munge mariadb-server libpmix-dev
    gridengine-master gridengine-exec gridengine-client python3-venv python3-boto3 nfs-common rsync jq
)

# once NAME FUNCTION [ARGUMENT...]: runs FUNCTION unless it has already run as it now stands.
once() {
    local name=$1 stamp
    shift
    mkdir -p "$CACHE"
    [[ -O $CACHE ]] || die "$CACHE belongs to another user; set GCLUSTER_CACHE to a folder of your own"
    stamp=$({ declare -f "$1" && echo "$@"; } | sha256sum)
    [[ $(cat "$CACHE/$name.done" 2>/dev/null) != "$stamp" ]] || return 0
    rm -f "$CACHE/$name.done"
    "$@"
    echo "$stamp" >"$CACHE/$name.done"
}

# The Debian mirror that this machine uses. Nothing, and so mmdebstrap's default, on Ubuntu.
debian_mirror() {
    # shellcheck disable=SC2016 # apt's own placeholders
    apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
        awk '$1 ~ /^(bookworm|trixie)$/ && !seen++ { print $2 }'
}

# make_base_tar SUITE PACKAGE...: a minimal Debian whose only package source is a repository inside it.
make_base_tar() {
    local suite=$1 mirror
    install_packages mmdebstrap apt-utils debian-archive-keyring
    mirror=$(debian_mirror)
    say "making a Debian $suite base with mmdebstrap in $CACHE"
    # shellcheck disable=SC2016 # the hooks run in mmdebstrap's shell
    as_root mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --customize-hook='mkdir -p "$1/opt/repo/partial"' \
        --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -y --download-only --no-install-recommends \
            -o APT::Sandbox::User=root -o Dir::Cache::archives="$1/opt/repo" install '"${*:2}" \
        --customize-hook='cd "$1/opt/repo" && rm -r partial lock && apt-ftparchive packages . >Packages' \
        --customize-hook='mv "$1/etc/apt/sources.list" "$1/etc/apt/mirror.list"' \
        --customize-hook='echo "deb [trusted=yes] file:/opt/repo ./" >"$1/etc/apt/sources.list"' \
        --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
        "$suite" "$CACHE/$suite.tar" ${mirror:+"$mirror"}
}

make_base() { once "$1" make_base_tar "$1" "${NODE_PACKAGES[@]}" "${CLOUD_PACKAGES[@]}" "${OFFERED_PACKAGES[@]}"; }

# import_base SUITE IMAGE: makes the Docker image IMAGE, unless it is there and up to date.
import_base() {
    local suite=$1 image=$2 made
    make_base "$suite"
    made=$(cut -c1-16 "$CACHE/$suite.done")
    [[ $(docker image inspect -f '{{index .Config.Labels "made"}}' "$image" 2>/dev/null) != "$made" ]] || return 0
    say "importing it into Docker as $image"
    docker import -c "LABEL made=$made" "$CACHE/$suite.tar" "$image" >/dev/null
}
