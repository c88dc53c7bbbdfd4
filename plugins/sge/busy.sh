#!/bin/bash
# A job that runs on a node that is up is work, and so is a queued one that the cluster could start.
set -euo pipefail

running=$(qstat -f -u '*' -s rs | awk '/^[^ ]+@/ { is_up = $6 !~ /u/ } is_up && $1 ~ /^[0-9]+$/ { print $1 }')
if [[ $running ]]; then
    echo busy
    exit
fi
# Held and failed jobs have other states. With nothing running, only what is out of reach is refused.
queued=$(qstat -u '*' -s p | awk '$5 ~ /^(qw|Rq)$/ { print $1 }' | uniq)
for job in $queued; do
    if qalter -w p "$job" &>/dev/null; then
        echo busy
        exit
    fi
done
echo idle
