#!/bin/bash
# Keeps the count of a job's tries for spot. In place, in case the disk is full.
printf '%-40s\n' "$GCLUSTER_TRIES" 1<>"/var/lib/gcluster/events/tries.$GCLUSTER_JOB"
