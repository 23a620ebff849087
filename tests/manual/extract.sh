# shellcheck shell=bash
# extract_manual FOLDER: writes the manual's C there, for manual.c to include.
extract_manual() {
    local page
    mkdir -p "$1"
    for page in checkpoints optimizers pipelines; do
        awk '/^```/ { inside = $0 == "```c"; next } inside' docs/$page.md >"$1/$page.inc"
    done
    awk -v RS= -v work="$1" '{ print >(work "/pipelines-" NR ".inc") }' "$1/pipelines.inc"
}
