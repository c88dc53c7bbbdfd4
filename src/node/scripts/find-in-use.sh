#!/bin/bash
# Reports which of the workers in GCLUSTER_NODES have a process that a user started from a login.
search="ps -eo uid=,cgroup:200= | awk '\$1 >= 1000 && \$1 < 60000 && /user\\.slice|sshd?\\.service/ { n++ } END { exit !n }'"
used=$(for node in $GCLUSTER_NODES; do
    { ! timeout 30 ssh -n -o BatchMode=yes "$node" "$search" &>/dev/null || echo "$node"; } &
done | xargs)
echo "@gcluster used=$used"
