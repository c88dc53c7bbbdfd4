#!/bin/bash
# Installs the distribution's Grid Engine, also under the paths that StarCluster's scripts know.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

[[ $(gcluster_package_manager) == apt ]] || gcluster_fail "this image does not package Grid Engine; use image = \"debian-12\""
packages=(gridengine-client gridengine-exec)
[[ $GCLUSTER_ROLE != master ]] || packages+=(gridengine-master)

gcluster_is_installed gridengine-common || gcluster_patiently debconf-set-selections "$GCLUSTER_PLUGIN_DIR/answers"
gcluster_install "${packages[@]}" ||
    gcluster_fail "Grid Engine did not install. Some of Ubuntu's builds of it crash; image = \"debian-12\" has one that works"

[[ -e /opt/sge6 ]] || ln -s /var/lib/gridengine /opt/sge6
for file in /var/lib/gridengine/default/common/settings.sh /etc/profile.d/sge.sh; do
    gcluster_write $file <<<"export SGE_ROOT=/var/lib/gridengine SGE_CELL=default"
done
# The master's package writes it as this user, and in an image it is installed after a worker's.
chown sgeadmin: /var/lib/gridengine/default/common/settings.sh
gcluster_environment sge SGE_ROOT=/var/lib/gridengine SGE_CELL=default
