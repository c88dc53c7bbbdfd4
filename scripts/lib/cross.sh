# shellcheck shell=bash
# Builds gcluster for other platforms, with zig as the C compiler and linker. Sourced after host.sh and base.sh.

# install_cross_tools RUST_VERSION PYTHON_PACKAGE...
install_cross_tools() {
    say "installing Rust $1 and ${*:2}"
    command -v micromamba >/dev/null || die "micromamba is needed on the PATH"
    rm -rf "$CACHE/cross"
    MAMBA_ROOT_PREFIX=$CACHE/cross/root micromamba create --yes --quiet --prefix "$CACHE/cross/tools" \
        --override-channels --channel conda-forge "rust=$1" "rust-src=$1" python=3.12 pip >/dev/null
    "$CACHE/cross/tools/bin/pip" install -q --disable-pip-version-check --root-user-action ignore "${@:2}"
}

use_cross_tools() {
    once cross install_cross_tools 1.95.0 ziglang==0.15.2 cargo-zigbuild==0.24.1 wheel==0.48.0
    PATH=$CACHE/cross/tools/bin:$PATH
    # Under `cargo test`, these lead back to the usual toolchain.
    unset CARGO LD_LIBRARY_PATH RUSTC RUSTC_WORKSPACE_WRAPPER RUSTUP_TOOLCHAIN
}

# cross_build TRIPLE PROFILE TARGET_DIR OUTPUT
cross_build() {
    # zig brings musl and its start-up files.
    local flags=("--remap-path-prefix=$HOME=" "--remap-path-prefix=$CACHE=" -Clink-self-contained=no)
    say "building for $1"
    # conda-forge has no standard library for musl, so cargo builds it, which it allows only under RUSTC_BOOTSTRAP.
    env RUSTC_BOOTSTRAP=1 \
        CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${flags[*]}")" \
        cargo-zigbuild build --locked -Zbuild-std --profile "$2" --target "$1" --target-dir "$3"
    cp "$3/$1/$2/gcluster" "$4"
}
