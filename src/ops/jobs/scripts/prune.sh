# shellcheck shell=bash
# `list SECONDS [ID]`: for each snapshot that no job has used for that long, prints `ID JOBS DIGEST FILES BYTES PATH` and a NUL,
# of the output that was not fetched. `remove ID DIGEST...`: removes those that are still as they were listed, and prints their ids.
shopt -s nullglob dotglob
cd .gcluster/snapshots 2>/dev/null || exit 0
in_use=$(squeue --noheader --all --format %Z/)

unfetched() {
    local folder
    for folder in "$1"/*/; do
        [[ $folder == */.sent/ || ! -e $1/.whole ]] || output "$folder" | comm -z -23 - <([[ ! -e $1/.fetched ]] || sort -zu "$1/.fetched")
    done
}

# Sets `files` and `digest`.
examine() {
    mapfile -d '' files < <(unfetched "$1")
    wait $!
    digest=$(printf '%s\0' "${files[@]}" | sha256sum | cut -c-16)
}

if [[ $1 == remove ]]; then
    while (($# > 1)); do
        examine "$2"
        if [[ $in_use == */"$2"/* || $digest != "$3" ]]; then
            echo "the snapshot $2 was used meanwhile, and is kept" >&2
        else
            # From here on, nothing takes it for whole.
            rm -f "$2/.whole"
            find "$2" -type d ! -perm -700 -exec chmod u+rwx {} \;
            rm -rf "$2"
            printf '%s\0' "$2"
        fi
        shift 2
    done
    exit 0
fi

owners=$(find ../logs -name '*.json' -exec grep -Ho '"snapshot":"[^"]*"' {} + | sort -V) || true
for id in ${3-*}; do
    [[ -d $id && $in_use != */"$id"/* ]] || continue
    jobs=$(awk -F'[/.]' -v id="\"$id\"" 'index($0, id) { printf "%s,", $(NF - 1) }' <<<"$owners")
    # A job's log is written until it ends. A snapshot with no job may be one that is still being sent.
    marks=("$id") least=$(($2 > 86400 ? $2 : 86400))
    for job in ${jobs//,/ }; do marks+=(../logs/"$job"[._]*) least=$2; done
    used=$(stat -c %Y "${marks[@]}" | sort -n | tail -n 1)
    ((EPOCHSECONDS - used >= least)) || continue
    examine "$id"
    bytes=0 example=${files[0]-}
    for file in "${files[@]}"; do bytes=$((bytes + ${file%% *})); done
    printf '%s %s %s %s %s %s\0' "$id" "$jobs" "$digest" "${#files[@]}" "$bytes" "${example#* * }"
done
