# shellcheck shell=bash
# Builds gcluster for other platforms, with zig as the C compiler, and for Linux as the linker. Sourced after host.sh and base.sh.

OLDEST_MACOS=13.0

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

# write_framework_stub FOLDER FRAMEWORK CRATE: what the linker needs of a framework, which only Apple's SDK has.
# It lists all that the crate declares; a program imports just those that it uses.
write_framework_stub() {
    local manifest symbols
    manifest=$(cargo metadata --locked --format-version 1 --filter-platform aarch64-apple-darwin |
        python -c 'import json, sys; print(*(it["manifest_path"] for it in json.load(sys.stdin)["packages"] if it["name"] == sys.argv[1]))' "$3")
    symbols=$(grep -rhoP '^\s+pub (fn|static( mut)?) \K\w+' "${manifest%/*}/src" | sort -u | sed 's/^/_/' | paste -sd,)
    mkdir -p "$1/$2.framework"
    cat >"$1/$2.framework/$2.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /System/Library/Frameworks/$2.framework/Versions/A/$2
exports:
  - targets: [ arm64-macos ]
    symbols: [ $symbols ]
...
END
}

# write_macos_stubs FOLDER
write_macos_stubs() {
    local name
    write_framework_stub "$1" CoreFoundation core-foundation-sys
    write_framework_stub "$1" Security security-framework-sys
    # Rust names all four, and uses only what libSystem has.
    for name in System c m iconv; do
        ln -sf "$CACHE"/cross/tools/lib/python3.12/site-packages/ziglang/lib/libc/darwin/libSystem.tbd "$1/lib$name.tbd"
    done
}

# cross_build TRIPLE PROFILE TARGET_DIR: the program is then TARGET_DIR/TRIPLE/PROFILE/gcluster.
cross_build() {
    local flags=("--remap-path-prefix=$HOME=" "--remap-path-prefix=$CACHE=") link=() stubs=$CACHE/cross/frameworks
    if [[ $1 == *-darwin ]]; then
        write_macos_stubs "$stubs"
        flags+=("-Lframework=$stubs")
        # zig 0.15's own linker crashes on this program.
        link=(-Clinker=rust-lld -Clinker-flavor=ld64.lld "-L$stubs" -Clink-arg=-no_exported_symbols)
    else
        # zig brings musl and its start-up files.
        flags+=(-Clink-self-contained=no)
    fi
    say "building for $1"
    # conda-forge has no standard library for musl, so cargo builds it, which it allows only under RUSTC_BOOTSTRAP.
    RUSTC_BOOTSTRAP=1 MACOSX_DEPLOYMENT_TARGET=$OLDEST_MACOS CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${flags[*]}")" \
        cargo-zigbuild rustc --locked -Zbuild-std --profile "$2" --target "$1" --target-dir "$3" --bin gcluster -- "${link[@]}"
}
