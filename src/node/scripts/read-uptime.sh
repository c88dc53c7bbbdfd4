#!/bin/bash
# The time since the guard began this boot. The kernel's own count would be the host's in a container.
booted=$(stat -c %.6Y /run/gcluster/booted 2>/dev/null) || exit 0
echo "@gcluster uptime_us=$((${EPOCHREALTIME/[.,]/} - ${booted/[.,]/}))"
