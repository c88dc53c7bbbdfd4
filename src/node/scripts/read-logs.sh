#!/bin/bash
# Prints what a bug report needs of this node. Jobs' output is the user's own, and stays out.
# shellcheck disable=SC1091
(source /etc/os-release && echo "${PRETTY_NAME:-$ID $VERSION_ID}, Linux $(uname -rm)")
head -n 1 /proc/driver/nvidia/version 2>/dev/null
df -hl / /scratch
systemctl --failed --no-legend --plain
echo "--- gcluster's services"
journalctl --quiet --no-pager --utc --lines 100 --unit 'gcluster-*' 2>&1
echo "--- cloud-init and the startup script"
grep -iE 'warn|error|fail' /var/log/cloud-init-output.log 2>/dev/null | tail -n 30
journalctl --quiet --no-pager --utc --lines 30 --unit google-startup-scripts 2>&1
touch /run/gcluster/asked
