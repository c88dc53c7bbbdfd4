#!/bin/bash
# Gives each worker the master's environment, unless it already has the same packages.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

contents=$GCLUSTER_PLUGIN_DIR/contents.sh

copy_from_master() {
    [[ ! -e /opt/python || -e /opt/python/.gcluster ]] ||
        gcluster_fail "the image has its own /opt/python, which gcluster will not replace; remove it or the python plugin"
    for folder in /opt/python{,.new,.old}; do gcluster_note_folder "$folder"; done
    echo "copying the environment from the master"
    rm -rf /opt/python.new /opt/python.old
    mkdir -p /opt/python.new
    # Otherwise tar makes links last, and then relies on inode numbers that an overlay does not keep.
    gcluster_on_master tar --create --directory /opt/python . | tar --extract --absolute-names --directory /opt/python.new
    touch /opt/python.new/.gcluster
    [[ ! -e /opt/python ]] || mv /opt/python /opt/python.old
    mv /opt/python.new /opt/python
    rm -rf /opt/python.old
}

if [[ $GCLUSTER_ROLE == worker ]]; then
    [[ $GCLUSTER_OPT_ENVIRONMENT$GCLUSTER_OPT_VERSION ]] || gcluster_install python3
    wanted=$(gcluster_on_master "$contents")
    [[ $("$contents") == "$wanted" ]] || copy_from_master
fi
# So that `pip install` uses the same index. Its address may have a password, and no image keeps what is in /etc/gcluster.
point_pip_at_index() {
    local lines=("[global]")
    [[ ! $GCLUSTER_OPT_INDEX_URL ]] || lines+=("index-url = $GCLUSTER_OPT_INDEX_URL")
    [[ ! $GCLUSTER_OPT_INDEX_URL =~ ^http://([^/]*@)?([^/]+) ]] || lines+=("trusted-host = ${BASH_REMATCH[2]}")
    printf '%s\n' "${lines[@]}" | gcluster_write /etc/gcluster/pip.conf 600
    chown "$GCLUSTER_USER:" /etc/gcluster/pip.conf
    [[ -e /opt/python/pip.conf ]] || ln -sf /etc/gcluster/pip.conf /opt/python/pip.conf
}

point_pip_at_index
# So that `pip install` works without sudo.
chown -R "$GCLUSTER_USER:" /opt/python
gcluster_path python /opt/python/bin
