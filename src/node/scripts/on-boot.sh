#!/bin/bash
# Restores what a reboot loses. One part's failure does not hold back the others.
status=0
for part in hosts devices scratch; do
    "${0%/*}/$part" || status=1
done
exit $status
