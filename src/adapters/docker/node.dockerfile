ENV container=docker
# No host key or machine id may be shared between nodes. The masked units would touch the host's
# kernel and consoles, or wait for devices that a container lacks.
RUN export DEBIAN_FRONTEND=noninteractive \
    && apt-get -qq update \
    && apt-get -qq install -y --no-install-recommends \
        systemd systemd-sysv dbus openssh-server sudo iproute2 procps ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /usr/sbin/policy-rc.d \
    && : >/etc/machine-id \
    && systemctl set-default multi-user.target \
    && systemctl mask getty.target console-getty.service systemd-firstboot.service \
        systemd-sysctl.service systemd-modules-load.service systemd-binfmt.service \
        systemd-udevd.service systemd-udev-trigger.service systemd-remount-fs.service \
        sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
        sys-fs-fuse-connections.mount dev-hugepages.mount proc-sys-fs-binfmt_misc.automount tmp.mount \
        apt-daily.timer apt-daily-upgrade.timer
# A reboot ends the container as a failure, which Docker starts again. A power-off ends it for good.
RUN mkdir /etc/systemd/system/systemd-reboot.service.d \
    && printf '[Unit]\nSuccessAction=exit-force\nSuccessActionExitStatus=133\n' \
        >/etc/systemd/system/systemd-reboot.service.d/container.conf
STOPSIGNAL SIGRTMIN+3
