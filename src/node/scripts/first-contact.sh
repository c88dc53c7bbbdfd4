# shellcheck shell=bash
# Lets gcluster in. Runs at each boot, before sshd. Arguments: the account, and its public keys.
set -eu
umask 022
account=$1 key=$2

# A system uid leaves 1000 to the image's own user, whom cloud-init makes later.
if [[ $account == gcluster-login ]] && ! id "$account" &>/dev/null; then
    useradd --system --create-home --home-dir "/var/lib/$account" --shell /bin/bash --password '*' "$account"
fi
mkdir -p /etc/sudoers.d /etc/ssh/sshd_config.d /etc/ssh/gcluster/authorized_keys
(umask 337 && echo "$account ALL=(ALL) NOPASSWD:ALL" >/etc/sudoers.d/gcluster-login)
echo "$key" >"/etc/ssh/gcluster/authorized_keys/$account"

# Trust lives under /etc, so that a login never waits for a shared home.
cat >/etc/ssh/sshd_config.d/00-gcluster.conf <<END
AuthorizedKeysFile /etc/ssh/gcluster/authorized_keys/%u .ssh/authorized_keys
PermitRootLogin prohibit-password
PasswordAuthentication no
ClientAliveInterval 60
MaxStartups 100:30:1000
END
grep -q '^Include /etc/ssh/sshd_config.d/' /etc/ssh/sshd_config ||
    sed -i '1i Include /etc/ssh/sshd_config.d/*.conf' /etc/ssh/sshd_config
