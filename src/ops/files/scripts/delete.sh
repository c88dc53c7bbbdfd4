# shellcheck shell=bash
# Deletes the paths on stdin, children first, from the folder that is the argument. A folder that still has files stays.
cd -- "$1" || exit
while IFS= read -rd '' path; do
    if [[ -d $path && ! -L $path ]]; then rmdir --ignore-fail-on-non-empty -- "$path"; else rm -f -- "$path"; fi
done
