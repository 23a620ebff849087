# shellcheck shell=bash
# The Julia package, its examples, and a user's installation of it.
. scripts/julia.sh
install_packages git libopenblas0
build_for_tests build/tests
use_julia_package build/tests

# Compiling takes most of the time, and only the classifier computes much.
julia -O0 --compile=min --threads=1 tests/julia/checkout.jl
gradwire run -n 2 julia -O0 --threads=3 tests/julia/threads.jl
rm -rf build/tests/julia-manual && mkdir build/tests/julia-manual
gradwire run -n 2 env -C build/tests/julia-manual julia -O0 --compile=min "$PWD/tests/julia/manual.jl"

in_c=$(GRADWIRE_BUILD=build/tests examples/quickstart | tail -n 1)
in_julia=$(gradwire run -n 2 julia -O1 examples/julia/classifier.jl build/tests/wordnet.txt | tail -n 1)
echo "The classifier's held-out accuracy: ${in_c##* } in C, ${in_julia##* } in Julia"
awk -v c="${in_c##* }" '{ exit !(/held-out accuracy/ && $NF >= 0.74 && $NF > c - 0.01) }' <<<"$in_julia"

echo "A new environment, with the package from a git URL and the installed library"
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
quietly make -C build/tests install DESTDIR="$outside"
mkdir -p "$outside"/{repository/wrappers,project,depot/registries/None}
cp -r wrappers/julia "$outside/repository/wrappers"
cp examples/julia/pipeline.jl tests/julia/installed.jl "$outside/project"
version=$(awk -F'[ ,]+' '/GW_VERSION_MAJOR =/ { print $5 * 10000 + $8 * 100 + $11 }' api/gradwire.h)
cd "$outside/repository" || exit
git init -q && git add . && git -c user.name=test -c user.email=test@invalid commit -qm package
# Given no registry at all, Pkg would download one.
printf '%s\n' 'name = "None"' 'uuid = "00000000-0000-0000-0000-000000000001"' '[packages]' \
    >"$outside/depot/registries/None/Registry.toml"
for stand_in in foreign:other:0 older:gw_version:1 newer:gw_version:990000 "partial:gw_version:$version"; do
    IFS=: read -r name function value <<<"$stand_in"
    cc -shared -fPIC -x c - -o "$outside/$name.so" <<<"int $function(void) { return $value; }"
done

cd "$outside/project" || exit
unset GRADWIRE_LIBRARY JULIA_LOAD_PATH JULIA_PROJECT
export JULIA_DEPOT_PATH=$outside/depot: JULIA_PKG_OFFLINE=true JULIA_PKG_SERVER=
export LD_LIBRARY_PATH=$outside/usr/local/lib PATH=$outside/usr/local/bin:$PATH
quietly julia --project=. -O0 --compile=min installed.jl "file://$outside/repository" "$outside"
# The command that the example prints, with less compiling.
read -ra printed < <(sed -n 's/^# *\(gradwire run .* julia\) /\1 -O0 /p' pipeline.jl)
trained=$("${printed[@]}" | tail -n 1)
echo "The pipeline: $trained"
awk '{ exit !(/step 300: loss 0\.[0-9]+$/ && $NF < 0.02) }' <<<"$trained"
