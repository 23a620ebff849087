#!/bin/bash
# Tests gradwire checkpoint on a plain file that is written here. Run it in the build folder.
set -u
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
command=$PWD/gradwire
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
export RANK=3 WORLD_SIZE=8 GRADWIRE_TRANSPORT=ucx GRADWIRE_TIMEOUT=5 # none of which may matter

tool() { "$command" checkpoint "$@" 2>&1; echo $?; }
squeezed() { tool "$@" | tr -d ' \n'; }

# plain FILE HEADER: the data is the float32 numbers 1, 2 and 3.
plain() { printf '\0\2\0\0\0\0\0\0%-512s\0\0\200\77\0\0\0\100\0\0\100\100' "$2" >"$1"; }

long=$(printf 'x%.0s' {1..150})
tensors='"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},
"\u001b[2J\u009b%s":{"dtype":"F32","shape":[],"data_offsets":[8,12]}'
plain in.safetensors '{"__metadata__":{"long":"'"$long"'","epoch":"007\n"},'"$tensors}"

expect show 'version   0: plain safetensors
files     1, 532 bytes
weights   2 tensors, 3 parameters, 12 bytes
state     0 tensors, 0 elements, 0 bytes
unlisted  520 bytes: headers, and any tensors of types that Gradwire lacks

tensors
  weights   float32   [1, 2]              w
  weights   float32   []                  \x1b[2J\u009b%s

values
  long = '"${long:0:100}"'... (150 bytes)
  epoch = 007\x0a
0' "$(tool show in.safetensors)"
none='{"tensors":0,"elements":0,"bytes":0}'
expect "show --json" '{"version":0,"files":1,"bytes":532,"weights":{"tensors":2,"elements":3,"bytes":12},'\
'"state":'"$none"',"internal":'"$none"',"tensors":{'\
'"w":{"kind":"weights","dtype":"float32","shape":[1,2],"bytes":8},'\
'"\u001B[2J\u009B%s":{"kind":"weights","dtype":"float32","shape":[],"bytes":4}},'\
'"values":{"long":"'"$long"'","epoch":"007\n"}}0' "$(squeezed show --json .)"
expect verify $'well formed: 1 file(s), 532 bytes; plain safetensors files have no checksums\n0' \
    "$(tool verify .)"
expect "verify --json" '{"ok":true,"files":1,"bytes":532,"checksums":false}0' "$(squeezed verify . --json)"

expect export $'exported to half\n0' "$(tool export . half --dtype float16)"
expect "its data" " 3c00 4000 4200" "$(tail -c 6 half/model.safetensors | od -An -tx2)"
expect "export --json" '{"ok":true}0' "$(squeezed export . split --max-file-size 8 --json)"
expect "its files" \
    "model-00001-of-00002.safetensors model-00002-of-00002.safetensors model.safetensors.index.json" \
    "$(cd split && LC_ALL=C && echo *)"
expect "a second export" "gradwire: half/model.safetensors exists already: remove the earlier \
export, or choose another folder"$'\n1' "$(tool export split half --max-file-size 5G)"

mkdir half/gradwire
for action in show verify; do
    expect "$action of a Trainer's folder" \
        $'gradwire: that was the plain weights only. A job resumes from half/gradwire/\n0' \
        "$(tool $action half | tail -2)"
done

mkdir -p run/step-8 run/step-size
expect "the parent of saves" $'gradwire: name one of the saves in that folder, such as step-8\n1' \
    "$(tool show run | tail -2)"

truncate -s -1 in.safetensors
for action in show verify; do
    expect "$action of damage" 'gradwire: ./in.safetensors: tensor "\x1b[2J\u009b%s": the file is truncated: it has 11 bytes of data, not 12
1' "$(tool $action in.safetensors)"
done
expect "a failure in JSON" 1 "$(squeezed verify --json $'absent\xff' | grep -ac '{"ok":false,"error":"[^"]*absent?[^"]*"}1$')"
"$command" checkpoint show half >/dev/full 2>&1
expect "lost output" 1 $?

for words in --help "show --help" "verify -h" "export a b --help"; do
    # shellcheck disable=SC2086 # several words
    expect "$words" "Usage: gradwire checkpoint 0" "$(tool $words | grep -oE '^(Usage: \w+ \w+|[0-9]$)' | xargs)"
done
for mistake in ":needs show" "list a:needs show" "show:takes one FOLDER" "verify a b:takes one FOLDER" \
    "export a:takes FOLDER and OUT" "show a --dtype float16:are for export" "show a --all:no option" \
    "export a b --dtype int8:bfloat16, not" "export a b --max-file-size 0:takes 1 to"; do
    # shellcheck disable=SC2086 # several words
    output=$(tool ${mistake%:*})
    expect "$mistake" "1 2" "$(grep -c "${mistake#*:}" <<<"$output") ${output: -1}"
done
finish
