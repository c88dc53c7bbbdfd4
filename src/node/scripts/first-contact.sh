# shellcheck shell=bash
# Lets gcluster in. Runs at each boot, before sshd. Arguments: the account, and its public keys.
set -eu
umask 022
account=$1 key=$2

# put FILE TEXT. On a full disk, emptying one of these files would lock gcluster out.
put() {
    if [[ ! -e $1 ]]; then
        echo "$2" >"$1"
    elif [[ $(<"$1") != "$2" ]]; then
        echo "$2" >"$1.new" && mv "$1.new" "$1"
    fi
}

# A system uid leaves 1000 to the image's own user, whom cloud-init makes later.
if [[ $account == gcluster-login ]] && ! id "$account" &>/dev/null; then
    useradd --system --create-home --home-dir "/var/lib/$account" --shell /bin/bash --password '*' "$account"
fi
mkdir -p /etc/sudoers.d /etc/ssh/gcluster/authorized_keys
(umask 337 && put /etc/sudoers.d/gcluster-login "$account ALL=(ALL) NOPASSWD:ALL")
put "/etc/ssh/gcluster/authorized_keys/$account" "${key%$'\n'}"

# An existing host's sshd is not ours to change.
[[ ! -e /etc/gcluster/host ]] || exit 0
mkdir -p /etc/ssh/sshd_config.d
# Trust lives under /etc, so that a login never waits for a shared home.
put /etc/ssh/sshd_config.d/00-gcluster.conf 'AuthorizedKeysFile /etc/ssh/gcluster/authorized_keys/%u .ssh/authorized_keys
PermitRootLogin prohibit-password
PasswordAuthentication no
ClientAliveInterval 60
MaxStartups 100:30:1000'
grep -q '^Include /etc/ssh/sshd_config.d/' /etc/ssh/sshd_config ||
    sed -i '1i Include /etc/ssh/sshd_config.d/*.conf' /etc/ssh/sshd_config
