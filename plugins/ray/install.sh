#!/bin/bash
# The python plugin then copies the environment, and so Ray, to the workers.
exec /usr/local/lib/gcluster/python-install "$GCLUSTER_OPT_PACKAGE"
