#!/bin/bash
# Builds the environment once, on the master, so that all nodes get the same versions.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

home=/opt/python tools=/var/cache/gcluster/python
export PIP_DISABLE_PIP_VERSION_CHECK=1

# Variables keep an index's password out of argv. Other plugins install through this program too.
write_installer() {
    local index=""
    [[ ! $GCLUSTER_OPT_INDEX_URL ]] || index="export UV_DEFAULT_INDEX=${GCLUSTER_OPT_INDEX_URL@Q}"
    # No image keeps what is in /etc/gcluster.
    gcluster_write /etc/gcluster/python-index 600 <<<"$index"
    gcluster_write /usr/local/lib/gcluster/python-install 700 <<END
#!/bin/bash
export UV_NO_PROGRESS=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
source /etc/gcluster/python-index
exec $tools/uv/bin/uv pip install --python $home/bin/python "\$@"
END
}

make_from_conda() {
    local platform=linux-64 urls specification=(--channel conda-forge pip "python${GCLUSTER_OPT_VERSION:+=$GCLUSTER_OPT_VERSION}")
    [[ $(uname -m) != aarch64 ]] || platform=linux-aarch64
    mapfile -t urls <<<"${GCLUSTER_OPT_MICROMAMBA_URL//"{platform}"/$platform}"
    gcluster_download $tools/micromamba "${GCLUSTER_OPT_MICROMAMBA_CHECKSUM//"{platform}"/$platform}" "${urls[@]}"
    chmod 755 $tools/micromamba
    export MAMBA_ROOT_PREFIX=$tools/conda CONDA_OVERRIDE_CUDA=$GCLUSTER_OPT_CONDA_CUDA
    # micromamba has mirrors of its own for conda-forge, which an alias does not replace.
    local mirror=${GCLUSTER_OPT_CONDA_MIRROR//"'"/"''"}
    [[ ! $mirror ]] || gcluster_write $tools/conda/.mambarc 600 \
        <<<"{channel_alias: '$mirror', mirrored_channels: {conda-forge: ['${mirror%/}/conda-forge']}}"
    trap 'rm -rf $tools/conda' EXIT
    if [[ $GCLUSTER_OPT_ENVIRONMENT ]]; then
        # micromamba knows the format by the file's name.
        cp "$GCLUSTER_OPT_ENVIRONMENT" $tools/environment.yml
        $tools/micromamba create --yes --prefix $home --file $tools/environment.yml
        [[ -x $home/bin/pip && ! $GCLUSTER_OPT_VERSION ]] ||
            $tools/micromamba install --yes --prefix $home "${specification[@]}"
    else
        $tools/micromamba create --yes --prefix $home "${specification[@]}"
    fi
}

make_environment() {
    local base
    base=$(cat "${GCLUSTER_OPT_ENVIRONMENT:-/dev/null}" - <<<"$GCLUSTER_OPT_VERSION $GCLUSTER_OPT_CONDA_CUDA" | sha256sum)
    [[ ! -x $home/bin/python || $(cat $tools/base 2>/dev/null) != "$base" ]] || return 0
    [[ ! -e $home || -e $tools/base ]] ||
        gcluster_fail "the image has its own $home, which gcluster will not replace; remove it or the python plugin"
    gcluster_note_folder $home
    echo unfinished >$tools/base
    rm -rf $home
    if [[ $GCLUSTER_OPT_ENVIRONMENT$GCLUSTER_OPT_VERSION ]]; then
        make_from_conda
    else
        gcluster_install python3 apt:python3-venv
        /usr/bin/python3 -m venv $home
    fi
    touch $home/.gcluster
    echo "$base" >$tools/base
}

mkdir -p $tools
[[ ! $GCLUSTER_OPT_INDEX_URL ]] || export PIP_INDEX_URL=$GCLUSTER_OPT_INDEX_URL
# pip ignores a plain-HTTP index unless it is told that this is meant.
[[ ! $GCLUSTER_OPT_INDEX_URL =~ ^http://([^/]*@)?([^/]+) ]] || export PIP_TRUSTED_HOST=${BASH_REMATCH[2]}
make_environment
[[ -x $tools/uv/bin/uv ]] || $home/bin/python -m pip install --quiet --no-cache-dir --upgrade --target $tools/uv uv
write_installer

wanted=(${GCLUSTER_OPT_REQUIREMENTS:+--requirement "$GCLUSTER_OPT_REQUIREMENTS"})
[[ ! $GCLUSTER_OPT_PACKAGES ]] || wanted+=(--requirement -)
((${#wanted[@]} == 0)) || /usr/local/lib/gcluster/python-install "${wanted[@]}" <<<"$GCLUSTER_OPT_PACKAGES"
