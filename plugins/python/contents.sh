#!/bin/bash
# Prints a digest of which packages, at which versions, the environment holds.
cd /opt/python 2>/dev/null || exit 0
find . -maxdepth 4 \( -name '*.dist-info' -o -path './conda-meta/*.json' -o -name pyvenv.cfg \) | LC_ALL=C sort | sha256sum
