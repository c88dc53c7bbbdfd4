# shellcheck shell=bash
# Makes the folder that `sync` fills, and prints where its files are from, if that is known.
# Arguments: the folder, and where they come from now.
mkdir -p -- "$1"
cd -- "$1" || exit
mark=$HOME/.gcluster/synced/$(pwd -P | sha256sum | cut -c-32)
if [[ ! $(find . -mindepth 1 -print -quit) ]]; then
    printf %s "$2"
elif [[ -e $mark ]]; then
    printf %s "$(<"$mark")"
fi
# Until this sync has ended, they are from both.
[[ ! -e $mark || $(<"$mark") == "$2" ]] || rm "$mark"
