# shellcheck shell=bash
# extract_manual FOLDER: writes the manual's C there, for manual.c to include.
extract_manual() {
    mkdir -p "$1"
    awk -v work="$1" '/^## / { section = tolower($2) }
        /^```/ { inside = $0 == "```c"; next }
        inside { print >(work "/" section ".inc") }' docs/c.md
    awk -v RS= -v work="$1" '{ print >(work "/pipelines-" NR ".inc") }' "$1/pipelines.inc"
}
