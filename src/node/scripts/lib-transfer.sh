# shellcheck shell=bash
# The helpers that fetch files. Part of lib.sh.

# A URL may carry a password or a signature, which belongs in neither argv nor the log.
_gcluster_shown() { sed -E 's|//[^/]*@|//|; s|\?.*||' <<<"$1"; }

# gcluster_fetch URL FILE: with no check of what arrives.
gcluster_fetch() {
    local url=${1//\\/\\\\}
    command -v curl >/dev/null || gcluster_install curl ca-certificates || return
    curl --config - --fail --location --globoff --silent --show-error --retry 2 --connect-timeout 20 \
        --speed-limit 1024 --speed-time 60 --create-dirs --output "$2" <<<"url = \"${url//\"/\\\"}\""
}

# _gcluster_pip REQUIREMENT FILE DIGEST: from the index that the node's pip uses. pip runs a source archive's build
# script, so it checks the digest first.
_gcluster_pip() (
    python3 -c 'import ensurepip' 2>/dev/null || gcluster_install python3 apt:python3-venv || exit
    mkdir -p "${2%/*}" && TMPDIR=$(mktemp -d -p "${2%/*}") || exit
    export TMPDIR
    trap 'rm -rf "$TMPDIR"' EXIT
    python3 -m venv "$TMPDIR/venv" &&
        "$TMPDIR/venv/bin/pip" download --quiet --disable-pip-version-check --no-cache-dir --no-deps --dest "$TMPDIR/found" \
            --requirement <(echo "$1 --hash=sha$((${#3} * 4)):$3") &&
        mv "$TMPDIR"/found/* "$2"
)

# gcluster_download FILE CHECKSUM URL...: takes the first that gives the right checksum.
gcluster_download() {
    local file=$1 checksum=$2 wanted=${2#*:} url found
    [[ ! -e $file || $(cat "$file.checksum" 2>/dev/null) != "$checksum" ]] || return 0
    rm -f "$file.checksum"
    if [[ $checksum == *://* ]]; then
        gcluster_fetch "$checksum" "$file.part" || gcluster_fail "cannot fetch the checksum from $(_gcluster_shown "$checksum")"
        wanted=$(grep -owE -m 1 '[0-9a-fA-F]{128}|[0-9a-fA-F]{64}' "$file.part") ||
            gcluster_fail "$(_gcluster_shown "$checksum") holds no SHA-256 or SHA-512 checksum"
    fi
    wanted=${wanted,,}
    for url in "${@:3}"; do
        echo "downloading $(_gcluster_shown "$url")"
        case $url in
        pip:*) _gcluster_pip "${url#pip:}" "$file.part" "$wanted" ;;
        *) gcluster_fetch "$url" "$file.part" ;;
        esac || continue
        read -r found _ < <("sha$((${#wanted} * 4))sum" "$file.part")
        if [[ $found != "$wanted" ]]; then
            echo "wrong checksum: its $(stat -c %s "$file.part") bytes give ${found:0:16}..., not ${wanted:0:16}..."
            continue
        fi
        ((${#found} == 64)) || read -r found _ < <(sha256sum "$file.part")
        mv -f "$file.part" "$file" && echo "$found" >"$file.sha256" &&
            (umask 077 && echo "$checksum" >"$file.checksum") && return
        _gcluster_unwritten "$file" "$file.checksum"
    done
    rm -f "$file.part"
    gcluster_fail "no address gave the right file; check the plugin's version, URL and checksum options"
}

_gcluster_after() {
    local line
    while LC_ALL=C read -r line; do
        [[ $line != "$1" ]] || { cat && return; }
    done
    return 254
}

# gcluster_on_master WORD...: runs a command there, and passes on its output, less any login script's.
gcluster_on_master() (
    set -o pipefail
    mark=gcluster-output-$RANDOM$RANDOM
    for pause in 1 2 4 8 0; do
        status=0
        ssh -n -o BatchMode=yes -c aes128-gcm@openssh.com master "printf '\n%s\n' $mark; ${*@Q}" |
            _gcluster_after "$mark" || status=$?
        # sshd turns some away when hundreds of nodes call at once.
        ((status == 254)) || exit "$status"
        sleep $pause
    done
    exit 255
)
