# shellcheck shell=bash
# Lists each path that the patterns name or match, as `TYPE DEPTH BYTES TIME PATH` and a NUL.
# Arguments: the folder to start at, whether to list what is inside folders too, and the patterns.
shopt -s nullglob
IFS=
cd -- "$1" || exit
all=()
for wanted in "${@:3}"; do
    # shellcheck disable=SC2206 # a pattern, unless a file has that very name
    if [[ -e $wanted ]]; then paths=("$wanted"); else paths=($wanted); fi
    [[ -e ${paths[0]-} ]] || refuse "$HOSTNAME has no ${wanted#./}" "a relative path starts at $PWD"
    all+=("${paths[@]}")
done
! $2 || exec find -H "${all[@]}" -ignore_readdir_race -printf '%y %d %s %T@ %p\0'
# Each then counts as one file.
for path in "${all[@]}"; do
    size=$(du --summarize --bytes --count-links --dereference-args -- "$path")
    printf 'f 0 %s 0.000000000 %s\0' "${size%%$'\t'*}" "$path"
done
