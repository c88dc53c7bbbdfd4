# shellcheck shell=bash
# Writes a tar stream whose one top entry, `it`, is a file or a folder. Arguments: that, the folder to start at, and a mode:
# `whole`; `listed`, for just the paths on stdin; or `named`, which also follows those that are links.
cd -- "$2" || exit
if [[ $3 != whole ]]; then
    from=(--directory "$1" --transform 's|^\.|it|S' --ignore-failed-read --no-recursion . --null --files-from -)
    [[ $3 != named ]] || from=(--dereference "${from[@]}")
elif [[ -d $1 ]]; then
    from=(--directory "$1" --transform 's|^\.|it|S' .)
else
    from=(--dereference --absolute-names --transform 's|.*|it|' --no-unquote -- "$1")
fi
# Status 1 is a file that changed while it was read. gcluster reads its name from tar's warning.
LC_ALL=C tar --create --hard-dereference --format gnu --no-unquote --quoting-style literal "${from[@]}" || (($? == 1))
