# shellcheck shell=bash
# Includes point one way, a vendor's header stays in its folder, and no layer calls an export.
strays=0

# forbid WHY PATTERN FOLDER...
forbid() {
    local found
    found=$(project_files "${@:3}" | { grep -zE '\.(c|h|cu|cuh)$' || true; } |
        xargs -0 -r grep -HnP "$2" || true)
    [[ -z $found ]] || { printf '%s:\n%s\n' "$1" "$found" && strays=1; }
}

only() { echo "^\\s*#\\s*include \"(?!gradwire.h|$1)"; }

# Each folder of core/ includes only itself and those before it in core/Makefile.inc.
lower=core/base/
forbid "core/base is a leaf" "$(only "$lower")" core/base
lower+='|kernels/|transport/'
folders=(':!core/Makefile.inc')
while read -r folder; do
    lower+="|$folder/"
    folders+=(":!$folder")
    forbid "$folder includes a higher layer" "$(only "$lower")" "$folder"
done < <(sed -n 's|^include \(.*\)/Makefile.inc$|\1|p' core/Makefile.inc)
if project_files core "${folders[@]}" | tr '\0' '\n' | grep .; then
    echo "these lie in no layer of core/Makefile.inc" && strays=1
fi
forbid "kernels lie below the transports" "$(only 'core/base/|kernels/')" kernels
forbid "transports lie below the core" "$(only 'core/base/|kernels/|transport/')" transport
forbid "the API lies below the command" "$(only 'api/|core/|kernels/|transport/')" api
forbid "the command uses the public header alone" "$(only 'cli/')" cli

layers=(api cli core kernels transport)
forbid "UCX's headers stay in transport/ucx" '#\s*include <uc[pst]/' "${layers[@]}" :!transport/ucx
forbid "NCCL's header stays in transport/nccl" '#\s*include <nccl' "${layers[@]}" :!transport/nccl
forbid "CUDA's headers stay in kernels/cuda" '#\s*include <cu(da|b)' "${layers[@]}" :!kernels/cuda
# Not in a comment or a string, which may well name one.
forbid "only the API's callers call an export" '^(?!\s*\*)([^"/]|/(?!\*))*\bgw_\w+\(' \
    core kernels transport
forbid "the library never writes to the environment, which other threads read" \
    '^(?!\s*/?\*).*\b(set|unset|put|clear)env\(' api core kernels transport
((strays == 0))
