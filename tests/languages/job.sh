# shellcheck shell=bash
# Runs jobs whose ranks are in different languages. Source it after common.sh.

# The command of each language's rank. It is given a folder to write to.
rank_in_c() { exec build/tests/tests/languages/rank "$@"; }
rank_in_python() { exec python tests/languages/rank.py "$@"; }
rank_in_julia() { exec julia -O0 --compile=min tests/languages/rank.jl "$@"; }
rank_in_rust() { LD_LIBRARY_PATH=build/tests/.libs exec build/rust/target/debug/rank "$@"; }
export -f rank_in_c rank_in_python rank_in_julia rank_in_rust

# run_job FOLDER LANGUAGE...: one rank for each language.
run_job() {
    rm -rf "$1"
    mkdir -p "$1"
    # shellcheck disable=SC2016 # each rank expands it
    GRADWIRE_TIMEOUT=300 build/tests/gradwire run -n $(($# - 1)) \
        bash -c 'shift "$RANK"; "rank_in_$1" "$0"' "$@"
}

# check_job LANGUAGE...: the ranks agree with each other, and with a job that is all in C.
check_job() {
    local mixed=build/languages/mixed plain=build/languages/plain rank saver
    run_job "$mixed" "$@"
    run_job "$plain" "${@/*/c}"
    for ((rank = 0; rank < $#; rank++)); do
        test -s "$mixed/trained.$rank"
        cmp "$mixed/trained.$rank" "$plain/trained.0"
        cmp "$mixed/continued.$rank" "$plain/continued.$rank"
        for ((saver = 0; saver < $#; saver++)); do
            cmp "$mixed/resumed.$saver.$rank" "$mixed/continued.$saver"
        done
    done
    # Were two checkpoints alike, loading the wrong one would pass.
    (($(cksum "$mixed"/continued.* | cut -d' ' -f1 | sort -u | wc -l) == $#))
    echo "The same bits, and each other's checkpoints: $*"
}
