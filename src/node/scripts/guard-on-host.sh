# shellcheck shell=bash disable=SC2154,SC2317 # the guard has the variables, and calls the functions
# What the guard does otherwise on an existing host: it stops the cluster's work, and leaves the host and its other users alone.
# shellcheck source=src/node/scripts/lib-host.sh
source "${BASH_SOURCE[0]%/*}/lib-host.sh"

jobs_to_signal() { _gcluster_processes; }

tell() {
    local terminal text=${1//powers off/stops}
    echo "$text"
    echo "$EPOCHSECONDS" >"$run/warned"
    for terminal in $(own_terminals); do
        printf '\r\n\a*** gcluster: %s ***\r\n' "$text" | timeout 2 dd of="$terminal" oflag=noctty conv=nocreat status=none &
    done
}

own_terminals() { _gcluster_processes | xargs -r ps -o tty= -p | sed -n 's|^pts/|/dev/&|p' | sort -u; }

power_off() {
    # A start waits for this to end. It may still come before the cut-off, and must find that passed.
    exec 6>/run/gcluster-host.lock && flock 6
    ((cut_at == 0 || now < cut_at - grace)) || sed -i "s/cut_at=[0-9]*/cut_at=$now/" "$state/limits"
    echo "$1" >"$state/reason"
    tell "stopping: $1. Jobs get SIGTERM now, and have $2 s"
    _gcluster_halt "$2"
    exec sleep 600
}

# The master may only be rebooting, and waiting for it costs nothing.
leave_if_orphaned() { :; }
