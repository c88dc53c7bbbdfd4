# shellcheck shell=bash
# NVIDIA's packages on Amazon Linux 2023.

# repository NAME URL [LINE]
repository() {
    printf '%s\n' "[$1]" "name=$1" "baseurl=$2" gpgcheck=1 "gpgkey=$2/D42D0685.pub" "${3-}" |
        gcluster_write "/etc/yum.repos.d/$1.repo"
}

add_repository() {
    [[ $(gcluster_distribution) == "amzn 2023" ]] || gcluster_fail "the nvidia plugin does not know $(gcluster_distribution)"
    repository cuda-amzn2023 "$(repository_of)"
    # NCCL is built for RHEL 9, whose libc is this one's.
    repository gcluster-nccl "$(repository_of rhel9)" 'includepkgs=libnccl*'
}

driver_package() { if [[ $1 == open ]]; then echo kmod-nvidia-open-dkms; else echo kmod-nvidia-latest-dkms; fi; }

# install_driver BRANCH MODULES. Amazon Linux upgrades nothing unasked, so nothing needs holding.
install_driver() {
    local kernel prefix=kernel stream=$1-open
    kernel=$(uname -r)
    [[ $kernel == 6.1.* ]] || prefix+=$(cut -d. -f1,2 <<<"$kernel")
    [[ $2 == open ]] || stream=$1-dkms
    gcluster_install dkms "$prefix"-{devel,headers,modules-extra}-"$kernel"
    gcluster_patiently dnf module enable -y -q "nvidia-driver:$stream"
    gcluster_install "$(driver_package "$2")" nvidia-driver-cuda
}

install_fabric_manager() {
    if ((${1%%.*} < 580)); then gcluster_install "nvidia-fabric-manager-$1"; else gcluster_install "nvidia-fabricmanager-$1"; fi
}

install_toolkit() {
    gcluster_install gcc-c++ "cuda-toolkit-${1/./-}" "libcudnn9-cuda-${1%.*}" "libcudnn9-devel-cuda-${1%.*}" \
        "libnccl-*+cuda$1" "libnccl-devel-*+cuda$1"
}
