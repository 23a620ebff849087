# shellcheck shell=bash
# The Rust toolchain of the tests. Source it after common.sh.

has_rust_toolchain() {
    local version
    version=$(cargo --version 2>/dev/null) && cargo clippy --version &>/dev/null &&
        cargo fmt --version &>/dev/null || return 1
    read -r _ version _ <<<"$version"
    printf '%s\n' "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' wrappers/rust/Cargo.toml)" "$version" |
        sort -C -V
}

# use_rust_toolchain: the one on PATH or rustup's if it is recent enough, else Debian's.
use_rust_toolchain() {
    export PATH=$PATH:$HOME/.cargo/bin
    has_rust_toolchain && return
    # Debian 12's plain rustc is too old.
    install_packages rustc-web cargo-web rust-web-clippy rustfmt-web
    mkdir -p build/rust/toolchain
    ln -sf /usr/bin/{cargo,cargo-clippy,cargo-fmt,clippy-driver,rustc,rustdoc,rustfmt} build/rust/toolchain
    export PATH=$PWD/build/rust/toolchain:$PATH
}

# use_rust FOLDER: cargo, with the library built in FOLDER installed where pkg-config finds it.
use_rust() {
    local stage=$PWD/build/rust/stage
    use_rust_toolchain
    quietly make -C "$1" install DESTDIR="$stage"
    rust_prefix=$stage/usr/local
    export PKG_CONFIG_PATH=$rust_prefix/lib/pkgconfig
    # shellcheck disable=SC2016 # pkg-config expands it
    sed -i 's|^prefix=.*|prefix=${pcfiledir}/../..|' "$PKG_CONFIG_PATH/gradwire.pc"
    # Cargo would build everything again if this file were newer.
    touch -r "$1/api/gradwire.pc" "$PKG_CONFIG_PATH/gradwire.pc"
    rust_target=$PWD/build/rust/target
    export CARGO_TARGET_DIR=$rust_target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0
}

# in_workspace COMMAND ARGUMENT...: runs cargo on the wrapper, its tests and the examples.
in_workspace() {
    (cd wrappers/rust && cargo "$1" --locked "${@:2}")
}
