# shellcheck shell=bash
# The manual's C runs, and its links lead somewhere. Each wrapper's suite runs that language's code.
. tests/manual/extract.sh
build_for_tests build/tests
work=$PWD/build/tests/manual
rm -rf "$work"
mkdir -p "$work/run"
extract_manual "$work"
library=$PWD/build/tests/.libs
cc -Wall -Werror -Iapi -I"$work" tests/manual/manual.c -L"$library" -Wl,-rpath,"$library" \
    -lgradwire -o "$work/manual"
(cd "$work" && GRADWIRE_TIMEOUT=60 ../gradwire run -n 2 ./manual)

for page in README.md CHANGELOG.md docs/*.md docs/*/*.md; do
    while read -r target; do
        [[ -e $(dirname "$page")/$target ]] || { echo "$page: no $target" >&2 && exit 1; }
    done < <(grep -oP '\]\(\K(?!https?:)[^)#]+' "$page")
done
