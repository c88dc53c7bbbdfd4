# shellcheck shell=bash
# Writes a tar stream whose one top entry, `it`, is the file or folder that the argument names.
if [[ -d $1 ]]; then
    from=(--directory "$1" --transform 's|^\.|it|S' .)
else
    from=(--dereference --absolute-names --transform 's|.*|it|' --no-unquote -- "$1")
fi
# Status 1 is a file that changed while it was read. gcluster reads its name from tar's warning.
LC_ALL=C tar --create --hard-dereference --format gnu --no-unquote --quoting-style literal "${from[@]}" || (($? == 1))
