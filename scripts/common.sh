# shellcheck shell=bash
# Set-up shared by the quickstart, the test suites and CI. Sourcing it moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
export UCX_NET_DEVICES=lo

# install_packages PACKAGE...: installs those Debian packages that are missing.
install_packages() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    # In turn, since apt fails if another is running. This file serves as the lock.
    flock "$root/scripts/common.sh" "${as_root[@]}" apt-get update -qq
    flock "$root/scripts/common.sh" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

install_build_tools() {
    install_packages gcc libc6-dev make autoconf automake libtool pkg-config libxxhash-dev \
        libjansson-dev librandom123-dev
}

# configure_in FOLDER [OPTION...]: configures, unless FOLDER already has these options.
configure_in() {
    local folder=$1
    shift
    install_build_tools
    [[ -x configure && -f Makefile.in ]] || quietly ./autogen.sh
    [[ -f $folder/Makefile && -f $folder/options && $(<"$folder/options") == "$*" ]] && return
    echo "Configuring $folder"
    mkdir -p "$folder"
    [[ ! -f $folder/Makefile ]] || quietly make -C "$folder" clean
    (cd "$folder" && quietly "$(realpath --relative-to=. "$root")/configure" "$@")
    echo "$*" >"$folder/options"
}

make_in() {
    echo "Building $1"
    quietly make -C "$1" -j"$(nproc)"
}

# build_in FOLDER [OPTION...]
build_in() {
    configure_in "$@"
    make_in "$1"
}

# configure_for_tests FOLDER [OPTION...]: with every back end, and the test device in place of CUDA.
# WERROR=yes makes warnings errors.
configure_for_tests() {
    install_packages check g++ libffi-dev libucx-dev libsimde-dev openmpi-bin qemu-user \
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross iproute2 libsodium23 locales libopenblas0 \
        python3
    configure_in "$@" --with-ucx=yes --with-check=yes --with-ffi=yes \
        "--enable-werror=${WERROR:-no}" --with-cuda=no
}

# build_for_tests FOLDER [OPTION...]
build_for_tests() {
    configure_for_tests "$@"
    make_in "$1"
}

# check_in FOLDER [VARIABLE=VALUE...]: runs make check, and shows the closing lines and skips.
check_in() {
    local status=0
    find "$1" -name '*.trs' -delete
    quietly make -C "$1" -j"$(nproc)" check VERBOSE=1 "${@:2}" || status=1
    find "$1" -name '*.trs' | sort | while read -r result; do
        echo "$(sed -n 's/^:global-test-result: //p' "$result") ${result%.trs}"
        grep -E '^[0-9]+%: Checks|: skipped: |^Passed: .* Skipped: [1-9]' "${result%.trs}.log" || true
    done
    return $status
}

# run_scripts FOLDER [NAME...]: runs FOLDER/NAME.sh for each name, or all of them, and counts.
run_scripts() {
    local folder=$1 script scripts=() passed=0 failed=0 name start
    shift
    for name; do
        if [[ ! -f $folder/$name.sh ]]; then
            echo "There is no '$name'. Choose from: $(basename -s .sh "$folder"/*.sh | xargs)" >&2
            return 2
        fi
        scripts+=("$folder/$name.sh")
    done
    (($#)) || scripts=("$folder"/*.sh)
    for script in "${scripts[@]}"; do
        echo "== $script"
        start=$SECONDS
        if bash -c '. scripts/common.sh; . "$0"' "$script"; then
            passed=$((passed + 1))
            echo "== $script passed in $((SECONDS - start)) s"
        else
            failed=$((failed + 1))
            echo "== $script FAILED"
        fi
    done
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

# project_files PATTERN...: the project's own files that match, separated by zero bytes.
project_files() {
    install_packages git >&2
    local repository=()
    if [[ ! -e .git ]]; then # a tarball
        git init -q --bare build/empty.git
        repository=(--git-dir=build/empty.git --work-tree=.)
    fi
    git "${repository[@]}" ls-files -z --cached --others --exclude-standard -- "$@"
}
