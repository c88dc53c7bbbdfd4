# shellcheck shell=bash
# Starts the guard. Arguments: its script, its unit, and the limits of the launch.
set -eu
umask 022
guard=/usr/local/lib/gcluster/guard unit=gcluster-guard.service units=/etc/systemd/system
wants=$units/multi-user.target.wants
mkdir -p ${guard%/*} $wants
# A later boot writes nothing, since the disk may be full by then.
holds() { [[ -e $1 && $(<"$1")$'\n' == "$2" ]]; }
if ! holds $guard "$1"; then
    printf '%s' "$1" >$guard.new
    chmod 755 $guard.new
    mv $guard.new $guard
fi
holds $units/$unit "$2" || printf '%s' "$2" >$units/$unit
[[ -L $wants/$unit ]] || ln -sf ../$unit $wants/
$guard boot "${@:3}"
# In a container, systemd has yet to start.
[[ ! -d /run/systemd/system ]] || systemctl restart --no-block $unit
