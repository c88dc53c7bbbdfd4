# shellcheck shell=bash
# Runs `--setup` once on this node. Arguments: the submission's id, then the command.
# Nodes share the home, so one goes first, and the others then find its work done.
mark=/var/tmp/gcluster-setup.$1
exec 8>"$mark.lock" && flock 8 || exit
[[ ! -e $mark ]] || exit 0
mkdir -p "$HOME/.gcluster/setup" && exec 9>>"$HOME/.gcluster/setup/$1" && flock 9 || exit
[[ ! -s $HOME/.gcluster/setup/$1 ]] || flock -u 9
"${@:2}" 8>&- 9>&- || {
    status=$?
    echo "gcluster: --setup failed on $HOSTNAME with status $status"
    exit $status
}
echo "$HOSTNAME" >&9 && touch "$mark"
