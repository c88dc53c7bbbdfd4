#!/bin/bash
# A job that runs is work, and so is a queued one that the nodes that are up could run.
set -euo pipefail
# Bash keeps a long queue in a file, and the disk may be full.
TMPDIR=/run

# So is one with a deadline, for which the master waits for spot.
if [[ -L /run/systemd/units/invocation:gcluster-heal.service ]] &&
    squeue --noheader --all --states pending --format '%k %r' | grep -v 'JobHeld' | grep '^gcluster-deadline ' >/dev/null; then
    echo busy && exit
fi

usable=$(sinfo --noheader --Node --responding --states idle,mixed,allocated --format '%N %t %c %G' | sort -u)
jobs=$(squeue --noheader --all --states running,suspended,configuring,pending --format '%t|%r|%D|%c|%b')
# With nothing running, a job that waits for resources or for another job would wait for ever. That
# leaves those that Slurm has not looked at yet, and those whose time has not come.
awk -F'|' -v usable="${usable//$'\n'/;}" '
    function gpus(text) { return text !~ /gpu/ ? 0 : match(text, /[:=][0-9]+/) ? substr(text, RSTART + 1, RLENGTH - 1) + 0 : 1 }
    function fitting(cpus, wanted,    nodes, node, i, count) {
        for (i = split(usable, nodes, ";"); i > 0; i--) {
            split(nodes[i], node, " ")
            count += node[2] ~ /^(idle|mix|alloc)/ && node[3] >= cpus + 0 && gpus(node[4]) >= wanted
        }
        return count
    }
    NF && ($1 != "PD" || ($2 ~ /^(None|BeginTime|Reservation)$/ && fitting($4, gpus($5)) >= $3 + 0)) { busy = 1 }
    END { print busy ? "busy" : "idle" }
' <<<"$jobs"
