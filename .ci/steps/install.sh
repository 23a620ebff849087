# shellcheck shell=bash
# An installed library exports the header's functions, and serves programs outside the checkout:
# through pkg-config, CMake, dlopen and cffi. It is not where configure was told it would be.
install_packages cmake python3-cffi
build_for_tests build/tests
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
quietly make -C build/tests install DESTDIR="$work/stage"
prefix=$work/stage/usr/local
lib=$prefix/lib

diff <(cc -E -P api/gradwire.h | grep -oE '\bgw_\w+\(' | tr -d '(' | sort -u) \
    <(nm -D --defined-only "$lib/libgradwire.so" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' | sort)
if ldd "$lib/libgradwire.so" | grep -E 'libuc[mpst]|c\+\+'; then
    echo "the library must load without UCX or a C++ runtime" >&2
    exit 1
fi

cp -r examples/{c,cffi,cmake,dlopen} "$work"
cd "$work" || exit
# pkg-config's file, unlike CMake's, has to be told of a move.
sed -i "s|^prefix=.*|prefix=$prefix|" "$lib/pkgconfig/gradwire.pc"
export PKG_CONFIG_PATH=$lib/pkgconfig GRADWIRE_TIMEOUT=60
read -ra cflags < <(pkg-config --cflags gradwire)
read -ra libs < <(pkg-config --libs gradwire)
version=$(pkg-config --modversion gradwire)
warnings=(-Wall -Wextra -Wpedantic -Wshadow -Werror)

launch() {
    LD_LIBRARY_PATH=$lib "$prefix/bin/gradwire" run -n 2 "$@"
}

# both_print TEXT COMMAND...: on two ranks.
both_print() {
    launch "${@:2}" >printed
    diff <(printf 'rank %s: %s\n' 0 "$1" 1 "$1") <(grep -o 'rank [0-9]*: .*' printed | sort)
}

# refuses LIBRARY MESSAGE: the dlopen example ends with that message.
refuses() {
    local status=0
    ./sum "$1" 2>refusal || status=$?
    grep -F "$2" refusal || { cat refusal >&2 && return 1; }
    ((status == 1))
}

echo "pkg-config"
cc c/classifier.c c/corpus.c "${cflags[@]}" "${libs[@]}" -lm -o classifier
printf '__label__%s\n' {'a one','b two'}{,,,,} >data
launch ./classifier data

echo "CMake"
quietly cmake -S cmake -B fit -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_FLAGS="${warnings[*]}"
grep -qxF "Gradwire_DIR:PATH=$lib/cmake/Gradwire" fit/CMakeCache.txt
quietly cmake --build fit
grep -qF "$prefix/include" fit/CMakeFiles/fit.dir/flags.make
both_print 'y = 3.000 x + 1.000' env -u LD_LIBRARY_PATH fit/fit
quietly cmake -S "$checkout/tests/install" -B versions -DPREFIX="$prefix" -DVERSION="$version"

echo "dlopen"
cc -std=c99 -O2 "${warnings[@]}" dlopen/sum.c "${cflags[@]}" -ldl -o sum
c++ -std=c++11 "${warnings[@]}" -x c++ dlopen/sum.c "${cflags[@]}" -ldl -o sum++
both_print 'sums 3 30' ./sum
both_print 'sums 3 30' env -u LD_LIBRARY_PATH ./sum++ "$lib/libgradwire.so.0"
IFS=. read -r major minor _ <<<"$version"
for stand_in in foreign:other:0 older:gw_version:100 newer:gw_version:999900 \
    "partial:gw_version:$((major * 10000 + minor * 100))"; do
    IFS=: read -r name function value <<<"$stand_in"
    cc -shared -fPIC -x c - -o "$name.so" <<<"int $function(void) { return $value; }"
done
refuses ./missing.so 'cannot load the Gradwire library: ./missing.so'
refuses ./foreign.so './foreign.so is not the Gradwire library'
refuses ./older.so "./older.so is Gradwire 0.1, but this program needs $major.$minor or a later"
refuses ./newer.so "./newer.so is Gradwire 99.99, but this program needs $major.$minor or a later"
refuses ./partial.so './partial.so is too old: it has no gw_status_name'

echo "cffi"
both_print 'sums 3 30' env -u LD_LIBRARY_PATH /usr/bin/python3 cffi/sums.py

quietly make -C "$checkout/build/tests" uninstall DESTDIR="$work/stage"
if find stage ! -type d | grep .; then
    echo "make uninstall left the files above" >&2
    exit 1
fi
