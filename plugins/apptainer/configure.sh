#!/bin/bash
# Gives each node the master's Apptainer, and lets users run it.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

home=/opt/apptainer
if [[ $GCLUSTER_ROLE == worker ]] && version=$(gcluster_on_master cat $home/.gcluster 2>/dev/null) &&
    [[ $(cat $home/.gcluster 2>/dev/null) != "$version" ]]; then
    gcluster_note_folder $home
    rm -rf $home
    mkdir $home
    gcluster_on_master tar --create --exclude .gcluster --directory $home . | tar --extract --absolute-names --directory $home
    echo "$version" >$home/.gcluster
fi

if [[ -e $home/.gcluster ]]; then
    # It needs the programs beside it, which must not hide the system's from anything else.
    gcluster_write /usr/local/bin/apptainer 755 <<END
#!/bin/sh
PATH=\$PATH:$home/bin:$home/sbin:/usr/sbin:/sbin exec $home/bin/apptainer "\$@"
END
    # An image without a time zone would otherwise start no container.
    [[ -e /etc/localtime ]] || sed -i '\|^bind path = /etc/localtime|d' $home/etc/apptainer/apptainer.conf
    # From Ubuntu 24.04 on, only a program whose profile says so may make a user namespace.
    if grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
        gcluster_write /etc/apparmor.d/gcluster-apptainer <<END
abi <abi/4.0>,
profile gcluster-apptainer $home/libexec/apptainer/bin/starter flags=(unconfined) {
    userns,
}
END
        apparmor_parser --replace /etc/apparmor.d/gcluster-apptainer
    fi
fi
