# shellcheck shell=bash
# Makes the folder that `sync` fills. With a second argument, lists it: a type letter and a path, ended by a NUL.
mkdir -p -- "$1"
cd -- "$1" || exit
(($# > 1)) || exit 0
[[ $HOME/ != "$(pwd -P | sed 's|/$||')"/* ]] || refuse "--delete would empty the home folder" "name a folder inside it"
find . -mindepth 1 -name .git -prune -o -printf '%y%P\0'
