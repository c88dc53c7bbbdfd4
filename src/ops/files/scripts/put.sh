# shellcheck shell=bash
# Takes a tar stream of the entries 0, 1, ... and `whole`. Arguments: the target, and each entry's name.
target=$1
shift
if [[ -d $target || $target == */ ]] || (($# > 1)); then
    folder=$target
else
    folder=${target%/*}/
    set -- "${target##*/}"
fi
mkdir -p -- "$folder"

# Nothing gets its name until all has arrived.
stage=$(mktemp -d "$folder/.gcluster-put.XXXXXX")
trap 'find "$stage" -type d ! -perm -700 -exec chmod u+rwx {} \; ; rm -rf "$stage"' EXIT
tar --extract --preserve-permissions --no-same-owner --warning=no-timestamp --directory "$stage"
[[ -e $stage/whole ]] || refuse "the copy was cut short"

index=0
for name; do
    from=$stage/$((index++)) to=$folder/$name
    # A folder can be moved only if it can be written.
    if [[ -d $from && (-e $to || -L $to || ! -w $from) ]]; then
        [[ ! -d $to ]] || { to+=/ && chmod --reference="$to" "$from"; }
        cp --archive --link --remove-destination --no-target-directory -- "$from" "$to"
    else
        mv --force --no-target-directory -- "$from" "$to"
    fi
done
