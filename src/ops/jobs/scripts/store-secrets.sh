# shellcheck shell=bash
# As root: keeps the secrets on stdin in memory, for one user alone. Arguments: that user, and the file.
install -d -m 711 "${2%/*/*}"
install -d -m 700 -o "$1" "${2%/*}"
[[ $(stat --file-system --format %T "${2%/*}") =~ ^(tmpfs|ramfs)$ ]] ||
    refuse "/run on the master is not in memory, so no secret is put there"
# shellcheck disable=SC2016 # expanded by that shell
exec runuser -u "$1" -- sh -c 'umask 077 && exec cat >"$1"' sh "$2"
