#!/bin/bash
# The python plugin then copies the environment, and so JupyterLab, to the workers.
exec /usr/local/lib/gcluster/python-install jupyterlab
