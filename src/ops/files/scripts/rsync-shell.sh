#!/bin/sh
# rsync's way to a node. It drops all that a login script prints, which rsync would take for its protocol.
shift
eval "$GCLUSTER_SSH"' "$GCLUSTER_REMOTE $*"' | {
    while IFS= read -r line; do
        [ "$line" != "$GCLUSTER_MARK" ] || exec cat
    done
}
