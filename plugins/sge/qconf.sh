# shellcheck shell=bash
# Helpers for changing Grid Engine's objects without an editor.

export SGE_SINGLE_LINE=1
# A file for each node that gcluster, and not the user, has disabled.
# shellcheck disable=SC2034 # for the phases
closed=/var/lib/gcluster/sge-closed

# release_jobs NODE: of a node that is gone. Those that may be run again are.
release_jobs() {
    qmod -f -rq "*@$1" &>/dev/null || true
    qstat -u '*' -s r -g t -q "*@$1" | awk 'NR > 2 && $1 ~ /^[0-9]+$/ { print $1 (NF > 9 ? "." $NF : "") }' | sort -u |
        xargs -r qdel -f || true
}

# The daemons remember which address a name had, and turn away a node that has taken it since.
note_addresses() { gcluster_write /var/lib/gcluster/sge-addresses < <(cut -d' ' -f1,2 "$GCLUSTER_NODES_FILE"); }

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
