#!/bin/bash
# Installs what the image lacks of NVIDIA's stack. A driver that works is left alone.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"
# shellcheck source=plugins/nvidia/hardware.sh
source "$GCLUSTER_PLUGIN_DIR/hardware.sh"
# shellcheck source=plugins/nvidia/apt.sh
source "$GCLUSTER_PLUGIN_DIR/$(gcluster_package_manager).sh"

branch=$GCLUSTER_OPT_DRIVER modules=$GCLUSTER_OPT_MODULES cuda=$GCLUSTER_OPT_CUDA
# Exists from the install of a driver until the next boot.
unbooted=/run/gcluster-nvidia-driver
unfinished=/var/lib/gcluster/nvidia-toolkit-unfinished

driver_works() {
    modprobe -a nvidia nvidia-uvm &>/dev/null || true
    timeout 120 nvidia-smi -L &>/dev/null
}

choose_driver() {
    local generation
    generation=$(gpu_generation)
    case $generation in
    none) gcluster_fail "this node should have GPUs, but none is on its PCI bus" ;;
    kepler) gcluster_fail "no current driver supports this GPU; use an image that has the 470 branch" ;;
    pre-turing)
        ((branch <= 580)) || gcluster_fail "the $branch driver does not support this GPU; set driver = 580"
        [[ $modules != open ]] || gcluster_fail "the open modules do not support this GPU; set modules = \"auto\""
        [[ $cuda != 1[3-9].* ]] || gcluster_fail "CUDA $cuda does not support this GPU; set cuda = \"12.9\""
        modules=proprietary
        ;;
    blackwell) [[ $modules != proprietary ]] || gcluster_fail "this GPU needs the open modules; set modules = \"auto\"" ;;
    esac
    modules=${modules/auto/open}
}

# Returns if the driver is whole, though it may still fail on a bad GPU: the health gate replaces that node.
set_up_driver() {
    choose_driver
    if ! gcluster_is_installed "$(driver_package "$modules")" || ! modinfo nvidia &>/dev/null; then
        add_repository
        printf '%s\n' 'blacklist nouveau' 'options nouveau modeset=0' | gcluster_write /etc/modprobe.d/gcluster-nouveau.conf
        touch $unbooted
        install_driver "$branch" "$modules"
        [[ $(find /lib/modules/ -name 'nvidia.ko*') ]] ||
            gcluster_fail "the driver's module was not built; /var/lib/dkms/nvidia has the compiler's log"
    fi
    driver_works && return
    # nouveau or an older module is loaded, or the module was built for a newer kernel.
    [[ ! -e $unbooted ]] || gcluster_reboot
}

# Without it, CUDA fails with error 802 on these nodes while nvidia-smi looks fine.
set_up_fabric_manager() {
    local kind version
    kind=$(nvlink_fabric)
    [[ $kind ]] || return 0
    version=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader | sed -n 1p)
    if ! command -v nv-fabricmanager >/dev/null; then
        add_repository
        install_fabric_manager "$version"
        if [[ $kind == managed-by-infiniband ]]; then
            gcluster_install nvlsm infiniband-diags
            gcluster_write /etc/modules-load.d/gcluster-nvlsm.conf <<<ib_umad
            modprobe ib_umad
        fi
    fi
    systemctl enable --quiet --now nvidia-fabricmanager
}

set_up_toolkit() {
    [[ $cuda != none ]] || return 0
    if [[ $cuda == auto && ! -e $unfinished ]]; then
        [[ ! -x /usr/local/cuda/bin/nvcc ]] || { gcluster_path cuda /usr/local/cuda/bin && return; }
        ! command -v nvcc >/dev/null || return 0
    fi
    cuda=${cuda/auto/12.9}
    if [[ ! -x /usr/local/cuda-$cuda/bin/nvcc || -e $unfinished ]]; then
        touch $unfinished
        add_repository
        install_toolkit "$cuda"
        rm $unfinished
    fi
    gcluster_path cuda "/usr/local/cuda-$cuda/bin"
}

if ((GCLUSTER_GPUS > 0)); then
    if driver_works; then echo "the NVIDIA driver works, and is left alone"; else set_up_driver; fi
    # Gigabytes of toolkit are wasted on a node that is about to be replaced.
    driver_works || exit 0
    set_up_fabric_manager
fi
set_up_toolkit
