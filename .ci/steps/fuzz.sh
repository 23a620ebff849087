# shellcheck shell=bash
# Fuzzes each reader of outside input for FUZZ_SECONDS, under ASan and UBSan.
install_packages clang libclang-rt-dev
build_for_tests build/tests

# fuzz NAME MOST_BYTES SOURCE...
fuzz() {
    mkdir -p "build/fuzz/$1-corpus"
    clang -std=gnu11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
        -D_GNU_SOURCE -include build/tests/config.h -I. -Iapi -o "build/fuzz/$1" "${@:3}"
    quietly "build/fuzz/$1" -max_total_time="${FUZZ_SECONDS:-5}" -max_len="$2" \
        -artifact_prefix=build/fuzz/ "build/fuzz/$1-corpus"
}

fuzz message 1024 tests/pipe/fuzz_header.c core/channel/{header,message}.c \
    core/tensor/{location,rows,storage,tensor}.c core/base/{dtype,error,memory,object,text}.c \
    build/tests/.libs/libinternal.a
fuzz checkpoint 4096 tests/checkpoint/fuzz.c core/checkpoint/*.c core/tensor/tensor.c \
    build/tests/.libs/lib{api,internal}.a -ljansson
fuzz bootstrap 320 tests/hosts/fuzz_bootstrap.c \
    transport/rendezvous/{handshake,listener,socket,tcp}.c build/tests/.libs/libinternal.a
