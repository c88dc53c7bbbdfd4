# shellcheck shell=bash
# Starts the guard. Arguments: its script, its unit, and the limits of the launch.
set -eu
umask 022
mkdir -p /usr/local/lib/gcluster /etc/systemd/system/multi-user.target.wants
printf '%s' "$1" >/usr/local/lib/gcluster/guard.new
chmod 755 /usr/local/lib/gcluster/guard.new
mv /usr/local/lib/gcluster/guard.new /usr/local/lib/gcluster/guard
printf '%s' "$2" >/etc/systemd/system/gcluster-guard.service
ln -sf ../gcluster-guard.service /etc/systemd/system/multi-user.target.wants/
/usr/local/lib/gcluster/guard boot "${@:3}"
# In a container, systemd has yet to start.
[[ ! -d /run/systemd/system ]] || systemctl restart --no-block gcluster-guard.service
