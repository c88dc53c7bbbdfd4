# shellcheck shell=bash
# Lists the folder that `sync --delete` is to clear: a type letter and a path, ended by a NUL.
cd -- "$1" || exit
[[ $HOME/ != "$(pwd -P | sed 's|/$||')"/* ]] || refuse "--delete would empty the home folder" "name a folder inside it"
find . -mindepth 1 -name .git -prune -o -printf '%y%P\0'
