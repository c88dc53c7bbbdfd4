# shellcheck shell=bash
# output FOLDER: prints the files that jobs have made or changed in a snapshot's folder, as `BYTES TIME PATH` and a NUL.
export LC_ALL=C
files() { find "$1" -ignore_readdir_race -name __pycache__ -prune -o ! -type d -printf '%s %T@ %P\0' | sort -z; }
output() { files "$1" | comm -z -23 - <(files "$1/../.sent"); }
