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

# json EXPRESSION: its value, where `it` is the JSON on standard input.
json() {
    python3 -c "import json, sys
it = json.load(sys.stdin)
print(json.dumps(($1), separators=(',', ':')))"
}

finish() { exit $((failures > 0)); }
