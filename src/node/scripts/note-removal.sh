#!/bin/bash
# Keeps the master from taking these workers' end for a loss, and their names' next owners for replacements.
for id in $GCLUSTER_IDS; do : >"/run/gcluster/removed.$id"; done
for name in $GCLUSTER_NODES; do rm -f "/var/lib/gcluster/events/lost.$name"; done
