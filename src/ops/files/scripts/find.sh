# shellcheck shell=bash
# Prints each path that the arguments name or match, and its size in bytes, each ended by a NUL.
shopt -s nullglob
IFS=
for wanted; do
    # shellcheck disable=SC2206 # a pattern, unless a file has that very name
    if [[ -e $wanted ]]; then paths=("$wanted"); else paths=($wanted); fi
    [[ -e ${paths[0]-} ]] || refuse "$HOSTNAME has no ${wanted#./}" "a relative path starts at $HOME"
    for path in "${paths[@]}"; do
        size=$(du --summarize --bytes --count-links --dereference-args -- "$path")
        printf '%s\0%s\0' "$path" "${size%%$'\t'*}"
    done
done
