# shellcheck shell=bash
# Prepares the machine that runs the demo or the tests. Sourced.

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

has_apt() { command -v apt-get >/dev/null; }

# install_packages [APT_OPTION...] PACKAGE...: installs those that are missing, and says so.
install_packages() {
    local word missing=() options=()
    for word; do
        if [[ $word == -* ]]; then
            options+=("$word")
        elif [[ $(dpkg-query -W -f '${db:Status-Status}' "$word" 2>/dev/null) != installed ]]; then
            missing+=("$word")
        fi
    done
    ((${#missing[@]})) || return 0
    say "installing with apt: ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    # An unrelated repository that is down must not stop the install.
    as_root "${apt[@]}" update || true
    as_root "${apt[@]}" install -y --no-install-recommends "${options[@]}" "${missing[@]}" >/dev/null
}

need_rust() {
    [[ ! -d $HOME/.cargo/bin ]] || PATH=$PATH:$HOME/.cargo/bin
    command -v cargo >/dev/null || die "Rust 1.95 or later is needed; install it with rustup, then run this again"
    command -v cc >/dev/null || install_packages gcc libc6-dev
}

need_docker() {
    if ! command -v docker >/dev/null; then
        has_apt || die "Docker is needed; install it, then run this again"
        install_packages docker.io iptables
    fi
    local complaint
    complaint=$(docker info 2>&1 >/dev/null) && return
    [[ $complaint != *"permission denied"* ]] ||
        die "you may not use Docker; run 'sudo usermod -aG docker $USER', log in again, then run this again"
    say "starting Docker"
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl start docker
    elif command -v dockerd >/dev/null; then
        as_root sh -c 'setsid dockerd >/var/log/dockerd.log 2>&1 </dev/null &'
    fi
    for _ in {1..30}; do
        docker info &>/dev/null && return
        sleep 1
    done
    die "Docker does not answer; start it, then run this again"
}
