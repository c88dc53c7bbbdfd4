#!/bin/bash
# Mounts the share, now and at each boot.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

source=$GCLUSTER_OPT_SOURCE folder=$GCLUSTER_OPT_MOUNT server=${GCLUSTER_OPT_SOURCE%%:/*}
if ! gcluster_can_mount; then
    mkdir -p "$folder"
    gcluster_warn "a container cannot mount $source, so $folder is an empty folder on each node"
    exit 0
fi

options=vers=4.1,hard,timeo=600,retrans=2,rsize=1048576,wsize=1048576,_netdev,nofail
# EFS reconnects only from a new port, which most other servers refuse.
[[ $server != *.efs.* ]] || options+=,noresvport
if [[ $GCLUSTER_OPT_OPTIONS ]]; then
    [[ $GCLUSTER_OPT_OPTIONS != *vers=* ]] || options=${options#vers=4.1,}
    options+=,${GCLUSTER_OPT_OPTIONS//$'\n'/,}
fi

mounted=$(findmnt --noheadings --output SOURCE --mountpoint "$folder") || true
if [[ ! $mounted ]]; then
    [[ ! $(ls -A "$folder" 2>/dev/null) ]] || gcluster_fail "$folder has files, which the share would hide; choose another \`mount\`"
    gcluster_note_mount "$folder"
    mkdir -p "$folder"
    timeout 60 mount -t nfs -o "$options,retry=0" "$source" "$folder" ||
        gcluster_fail "cannot mount $source. The server must admit this node on port 2049; \`security_groups\` can arrange that"
elif [[ ${mounted%/} != "${source%/}" ]]; then
    gcluster_fail "$folder is already a mount of $mounted; unmount that, or choose another \`mount\`"
fi
gcluster_block /etc/fstab "$GCLUSTER_PLUGIN" <<<"${source// /\\040} ${folder// /\\040} nfs $options 0 0"
timeout 60 stat --file-system "$folder" >/dev/null || gcluster_fail "$folder is mounted, but $server does not answer"
