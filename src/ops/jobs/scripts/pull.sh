# shellcheck shell=bash
# Pulls an image unless the cluster has it, and prints a word if it did. Arguments: its address, and its file.
# Variables for Apptainer come on stdin, since one may be a password.
set -a
# shellcheck disable=SC1091
[[ ! -e /etc/environment ]] || source /etc/environment
set +a
while IFS= read -r -d '' pair; do export "${pair?}"; done
mkdir -p "${2%/*}"
exec 9>"$2.lock"
flock 9
[[ ! -e $2 ]] || exit 0

APPTAINER_TMPDIR=$(mktemp -d /scratch/gcluster-pull.XXXXXX)
# Every node bills while the master compresses, and gzip takes many times as long.
export APPTAINER_TMPDIR APPTAINER_MKSQUASHFS_ARGS=${APPTAINER_MKSQUASHFS_ARGS:--comp zstd -Xcompression-level 1}
trap 'chmod -R u+rwX "$APPTAINER_TMPDIR"; rm -rf "$APPTAINER_TMPDIR" "$2.part"' EXIT
if ! said=$(apptainer --quiet build --force --disable-cache "$2.part" "$1" 2>&1 </dev/null); then
    refuse "cannot pull $1: $(tail -n 1 <<<"$said" | sed 's/^FATAL: *//')" \
        "check its name and tag; a private one needs --env APPTAINER_DOCKER_USERNAME=NAME --secret APPTAINER_DOCKER_PASSWORD"
fi
mv "$2.part" "$2"
echo pulled
