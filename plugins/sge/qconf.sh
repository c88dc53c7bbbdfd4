# shellcheck shell=bash
# Helpers for changing Grid Engine's objects without an editor.

export SGE_SINGLE_LINE=1

# amend FLAG <OBJECT: qconf takes only a regular file.
amend() {
    local file
    file=$(mktemp)
    cat >"$file"
    qconf "$1" "$file"
    rm "$file"
}

# with KEY VALUE... <OBJECT: prints the object with those values.
with() {
    local edits=()
    while (($#)); do
        edits+=(-e "s|^$1 .*|$1 $2|")
        shift 2
    done
    sed "${edits[@]}"
}
