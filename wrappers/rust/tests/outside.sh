# shellcheck shell=bash
# What a user meets: a new crate outside the checkout, with the wrapper from a git URL.

# fails_saying WORDS COMMAND...
fails_saying() {
    local output
    if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
        echo "'${*:2}' should have failed with '$1', but said: $output" >&2
        return 1
    fi
}

# check_outside PREFIX: runs each program of docs/rust.md on two ranks, against that installation.
check_outside() (
    local prefix=$1 manual=$PWD/docs/rust.md outside program
    outside=$(mktemp -d)
    trap 'rm -rf "$outside"' EXIT
    # The repository is of the files as they are now, committed or not.
    mkdir "$outside/repository"
    project_files | tar -c --null -T - --ignore-failed-read | tar -x -C "$outside/repository"
    cd "$outside/repository" || exit
    git init -q && git add -A
    git -c user.name=test -c user.email=test@localhost commit -qm Snapshot

    export CARGO_HOME=$outside/cargo CARGO_TARGET_DIR=$outside/target RUSTFLAGS=-Dwarnings
    cd "$outside" && quietly cargo new --vcs none trainer && cd trainer || exit
    quietly cargo add gradwire --git "file://$outside/repository"
    mkdir src/bin old
    awk '/^```/ { file = $0 == "```rust" ? "src/bin/manual" ++count ".rs" : ""; next }
         file { print > file }' "$manual"

    fails_saying 'does not find the Gradwire library. Install it' \
        env PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR=old cargo build -p gradwire-sys
    fails_saying 'Install pkg-config' env PKG_CONFIG=./absent cargo build -p gradwire-sys
    sed 's/^Version:.*/Version: 0.0.9/' "$prefix/lib/pkgconfig/gradwire.pc" >old/gradwire.pc
    fails_saying 'is Gradwire 0.0.9, but this crate needs' \
        env PKG_CONFIG_PATH="$PWD/old" cargo build -p gradwire-sys

    quietly cargo build
    for program in src/bin/*.rs; do
        # Only the launcher is told where the library is: cargo run must find it by itself.
        LD_LIBRARY_PATH=$prefix/lib quietly "$prefix/bin/gradwire" run -n 2 \
            env -u LD_LIBRARY_PATH cargo run --bin "$(basename "$program" .rs)"
        echo "Ran on two ranks: ${program##*/}"
    done

    cc -shared -x c -o old/version.so - <<<'int gw_version(void) { return 9; }'
    fails_saying 'was loaded is Gradwire 0.0, but this program needs' \
        env LD_LIBRARY_PATH="$prefix/lib" LD_PRELOAD=old/version.so "$outside/target/debug/manual1"
)
