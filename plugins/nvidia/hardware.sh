# shellcheck shell=bash
# What NVIDIA hardware a node has, from the PCI bus, since there may be no driver to ask.

# device_ids CLASS_PATTERN
device_ids() {
    local device
    for device in /sys/bus/pci/devices/*; do
        # shellcheck disable=SC2053 # a pattern
        if [[ -e $device && $(<"$device/vendor") == 0x10de && $(<"$device/class") == $1 ]]; then cat "$device/device"; fi
    done
}

gpu_ids() { device_ids '0x030[02]*'; }

# NVIDIA's device ids rise with each generation.
gpu_generation() {
    local id
    id=$(gpu_ids | sed -n 1p)
    if [[ ! $id ]]; then
        echo none
    elif ((id < 0x1340)); then
        echo kepler
    elif ((id < 0x1e00)); then
        echo pre-turing
    elif ((id < 0x2900)); then
        echo modern
    else
        echo blackwell
    fi
}

# Prints nothing unless the GPUs are joined by NVSwitches. Those of B200 and B300 boards are not on the bus.
nvlink_fabric() {
    if [[ $(device_ids '0x0680*') ]]; then
        echo on-the-bus
    elif (($(gpu_ids | grep -cE '^0x(29|31)') == 8)); then
        echo managed-by-infiniband
    fi
}

# Where the repository keeps the packages for this distribution, or for the one that is named.
repository_of() {
    local distribution machine
    distribution=${1:-$(gcluster_distribution | tr -d ' .')} machine=$(uname -m)
    echo "${GCLUSTER_OPT_REPOSITORY%/}/$distribution/${machine/aarch64/sbsa}"
}
