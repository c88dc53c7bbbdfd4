# shellcheck shell=bash
# NVIDIA's packages on Ubuntu and Debian.

add_repository() {
    local keyring=/var/cache/gcluster/nvidia/cuda-keyring.deb
    if ! gcluster_is_installed cuda-keyring; then
        { gcluster_fetch "$(repository_of)/cuda-keyring_1.1-1_all.deb" $keyring && dpkg-deb --info $keyring >/dev/null; } ||
            gcluster_fail "$(repository_of) is not NVIDIA's repository for $(gcluster_distribution)"
        gcluster_patiently dpkg --install $keyring
        rm -f /run/gcluster-apt-updated
    fi
    # The keyring's own source names NVIDIA's server, and not a mirror.
    sed -i -E "s#(https?|file)://[^ ]+#$(repository_of)/#" /etc/apt/sources.list.d/cuda-*.list
    [[ -e /run/gcluster-apt-updated ]] || gcluster_refresh
}

# newest PACKAGE PATTERN: prints the highest version on offer that matches.
newest() { apt-cache madison "$1" | awk -v pattern="$2" '$3 ~ pattern { print $3 }' | sort -V | tail -n 1; }

driver_package() { if [[ $1 == open ]]; then echo nvidia-open; else echo cuda-drivers; fi; }

# An upgrade under a loaded module breaks every GPU program until the next boot.
hold_driver() {
    local packages
    mapfile -t packages < <(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' |
        awk '$1 == "installed" && $2 ~ /^(nvidia-|libnvidia-|libcuda1|cuda-drivers|firmware-nvidia)/ && $2 !~ /container/ { print $2 }')
    gcluster_patiently apt-mark hold "${packages[@]}" >/dev/null
}

# Ubuntu 22.04's cloud kernels are built by a newer compiler than its `gcc`, which cannot build their modules.
use_kernels_compiler() {
    local compiler
    compiler=$(cat /lib/modules/*/build/.config 2>/dev/null | sed -nE 's/^CONFIG_CC_VERSION_TEXT="[^ ]*(gcc-[0-9]+) .*/\1/p' |
        sort -V | tail -n 1) || true
    [[ $compiler && $(readlink /usr/bin/gcc) != *"$compiler" ]] || return 0
    gcluster_install "$compiler"
    # DKMS reads this after the module's own settings, also when a later kernel is installed.
    gcluster_write /etc/dkms/nvidia.conf <<<"MAKE[0]=\"export CC=$compiler; \${MAKE[0]}\""
}

# install_driver BRANCH MODULES
install_driver() {
    local kernel flavour headers=()
    if [[ $(gcluster_distribution) == debian* ]]; then
        find /etc/apt/sources.list /etc/apt/sources.list.d -type f \( -name sources.list -o -name debian.sources \) -exec \
            sed -i -E '/contrib/! s/^((deb |Components:).* ?main)\b/\1 contrib/' {} + 2>/dev/null || true
        gcluster_refresh
    fi
    kernel=$(uname -r)
    flavour=$(sed -E 's/^[0-9.]+(-[0-9]+|\+[a-z0-9.]+)?-//' <<<"$kernel")
    # With the flavour's headers, the module is also built for each later kernel.
    [[ ! $(newest "linux-headers-$flavour" .) ]] || headers+=("linux-headers-$flavour")
    if gcluster_is_installed "linux-headers-$kernel" || [[ $(newest "linux-headers-$kernel" .) ]]; then
        headers+=("linux-headers-$kernel")
    else
        echo "the headers of $kernel are no longer on offer, so the kernel is upgraded"
        headers+=("linux-image-$flavour")
        gcluster_patiently apt-get -q install -y --no-install-recommends "${headers[@]}"
    fi
    gcluster_install "${headers[@]}"
    use_kernels_compiler
    # The pin counts only from apt's next run.
    gcluster_install "nvidia-driver-pinning-$1"
    gcluster_install "$(driver_package "$2")"
    hold_driver
}

install_fabric_manager() {
    local package version
    for package in nvidia-fabricmanager "nvidia-fabricmanager-${1%%.*}"; do
        version=$(newest "$package" "^$1-")
        [[ $version ]] || continue
        gcluster_install "$package=$version"
        gcluster_patiently apt-mark hold "$package"
        return
    done
    gcluster_fail "NVIDIA's repository has no Fabric Manager for the driver $1"
}

# Plain `cuda` would bring a driver with it.
install_toolkit() {
    local nccl borrowed=/etc/apt/sources.list.d/gcluster-nccl.list
    gcluster_install g++ "cuda-toolkit-${1/./-}" "libcudnn9-cuda-${1%.*}" "libcudnn9-dev-cuda-${1%.*}"
    nccl=$(newest libnccl2 "[+]cuda$1\$")
    if [[ ! $nccl && $(gcluster_distribution) == debian* ]]; then
        # Ubuntu 22.04's build needs no newer a libc than Debian 12's, and has the same signing key.
        sed "s#$(repository_of)#$(repository_of ubuntu2204)#" /etc/apt/sources.list.d/cuda-*.list >$borrowed
        # shellcheck disable=SC2064 # the name is local
        trap "rm -f $borrowed /run/gcluster-apt-updated" EXIT
        gcluster_refresh
        nccl=$(newest libnccl2 "[+]cuda$1\$")
    fi
    nccl=${nccl:-$(newest libnccl2 "[+]cuda${1%.*}[.]")}
    [[ $nccl ]] || gcluster_fail "NVIDIA's repository has no NCCL for CUDA $1"
    gcluster_install "libnccl2=$nccl" "libnccl-dev=$nccl"
    # The newest NCCL is built for the newest CUDA.
    gcluster_patiently apt-mark hold libnccl2 libnccl-dev
}
