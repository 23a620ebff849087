# shellcheck shell=bash
failures=0

# expect WHAT EXPECTED GOT
expect() {
    [[ $2 == "$3" ]] && return
    printf 'FAIL %s\n  expected: %q\n  got: %q\n' "$1" "$2" "$3"
    failures=$((failures + 1))
}

eventually() {
    for _ in {1..200}; do
        "$@" && return
        sleep 0.05
    done
    return 1
}

finish() { exit $((failures > 0)); }
