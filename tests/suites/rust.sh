# shellcheck shell=bash
. scripts/rust.sh
. wrappers/rust/tests/outside.sh
command -v python3 >/dev/null || install_packages python3
install_packages libopenblas0
build_for_tests build/tests
use_rust build/tests
scratch=build/rust/scratch
mkdir -p "$scratch"

python3 wrappers/rust/tests/check_binding.py "$scratch"
in_workspace test -q -p gradwire

# Releases keep every public name. Add a new one to the list.
RUSTDOCFLAGS=-Dwarnings in_workspace doc -q -p gradwire -p gradwire-sys
python3 wrappers/rust/tests/public_names.py "$rust_target/doc/gradwire" |
    diff -u api/names/rust.txt -

# The compiler refuses exactly the marked lines, each for the reason that its mark gives.
in_workspace build -q -p gradwire
for source in wrappers/rust/gradwire/tests/refused/*.rs; do
    diff <(grep -no '//~ E[0-9]*' "$source" | sed 's|//~ ||') \
        <(rustc --edition=2024 --crate-type=lib --emit=metadata --error-format=short -Awarnings \
            --out-dir "$scratch" -L "$rust_target/debug/deps" \
            --extern "gradwire=$rust_target/debug/libgradwire.rlib" "$source" 2>&1 |
            sed -En 's/^[^:]*:([0-9]+):[0-9]+: error(\[(E[0-9]+)\])?.*/\1:\3/p' | sort -nu)
    echo "Refused by the compiler: $(grep -c '//~' "$source") lines of ${source##*/}"
done

# run_example RANKS NAME [ARGUMENT...]: prints the last number of the output.
run_example() {
    LD_LIBRARY_PATH=$rust_prefix/lib "$rust_prefix/bin/gradwire" run -n "$1" \
        "$rust_target/release/$2" "${@:3}" |
        awk '{ print | "cat >&2" } END { print $NF }'
}

in_workspace build -q --release -p gradwire-examples
in_c=$(GRADWIRE_BUILD=build/tests examples/quickstart | awk 'END { print $NF }')
accuracy=$(run_example 2 classifier build/tests/wordnet.txt)
awk -v rust="$accuracy" -v c="$in_c" 'BEGIN { exit !(rust >= 0.74 && (rust - c) ^ 2 < 0.002 ^ 2) }'
for ranks in 2 4; do
    loss=$(run_example "$ranks" pipeline)
    awk -v loss="$loss" 'BEGIN { exit !(loss ~ /^0\.[0-9]+$/ && loss < 0.001) }'
done

check_outside "$rust_prefix"
