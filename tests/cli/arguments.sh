#!/bin/bash
# Tests how the command reads its arguments and finds the program. Run it in the build folder.
# shellcheck disable=SC2016 # other shells expand what is quoted here
set -u
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
command=$PWD/gradwire
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

first_line() { "$command" "$@" 2>&1 | sed -n 1p; echo "${PIPESTATUS[0]}"; }

for words in "run --help" "run -h" "run -n 2 --help" "help run" "info --help" "info -h" \
    "trace --help" "bench --help" "bench -n 2 all_gather -h"; do
    # shellcheck disable=SC2086 # several words
    usage=$("$command" $words 2>/dev/null)
    expect "status of $words" 0 $?
    expect "$words" "Usage: gradwire $(grep -oE 'run|info|bench|trace' <<<"$words")" \
        "$(grep -oE '^Usage: gradwire [a-z]+' <<<"$usage")"
done
expect "the program's own --help" $'[0] --help\n0' "$(first_line run -n 1 printf '%s\n' --help)"
expect "unknown option" $'gradwire: run has no option \'--nproc-per-node=2\'\n2' \
    "$(first_line run --nproc-per-node=2 true)"
expect "unknown letter" $'gradwire: bench has no option \'-x\'\n2' "$(first_line bench -xn 2)"
expect "missing value" $'gradwire: -n needs a value\n2' "$(first_line run -n)"
expect "no program" $'gradwire: run needs a program\n2' "$(first_line run -n 2)"
expect "-n after the program" \
    $'gradwire: run needs -n with the number of ranks, before the program\n2' \
    "$(first_line run true -n 2)"
expect "bad grace" $'gradwire: --grace takes 0 to 86400 seconds, not \'1m\'\n2' \
    "$(first_line run -n 1 --grace 1m true)"

# The stand-in for Python shows what it was given.
mkdir bin
printf '#!/bin/sh\necho python "$@"\n' >bin/python3
printf '#!/bin/sh\necho itself\n' | tee own.py >tool
echo 'import sys' | tee train.py >bare.py
echo 'true' >plain.sh
printf '#!/bin/sh\r\ntrue\r\n' >windows.sh
chmod +x bin/python3 own.py bare.py tool windows.sh
unset GRADWIRE_PYTHON
PATH=$work/bin:$PATH
for script in train.py ./train.py ./bare.py; do
    expect "$script" "[0] python -- $script a b"$'\n0' "$(first_line run -n 1 "$script" a b)"
done
expect "a chosen Python" $'[0] itself\n0' "$(GRADWIRE_PYTHON=./tool first_line run -n 1 train.py)"
for script in own.py ./own.py; do
    expect "$script, which names its interpreter" $'[0] itself\n0' "$(first_line run -n 1 "$script")"
done
for refusal in "absent.py:No such file" "plain.sh:not executable" "./plain.sh:not executable" \
    "tool:not on PATH" "./windows.sh:interpreter or loader that it names is missing"; do
    expect "$refusal" 1 "$(first_line run -n 2 "${refusal%:*}" | grep -c "${refusal#*:}")"
done

# A quota of one core, in a file system that only this namespace sees.
expect "threads under a quota" '[0] 1' "$(env -u OMP_NUM_THREADS GRADWIRE_THREADS=7 unshare -rm sh -c '
    mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 >/sys/fs/cgroup/cpu.max &&
    "$0" run -n 1 printenv OMP_NUM_THREADS' "$command")"
finish
