# shellcheck shell=bash
# Fuzzes the decoder of message headers for FUZZ_SECONDS, under ASan and UBSan.
install_packages clang libclang-rt-dev
build_for_tests build/tests
mkdir -p build/fuzz/corpus
clang -std=gnu11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -D_GNU_SOURCE -include build/tests/config.h -I. -Iapi -o build/fuzz/manifest \
    tests/pipe/fuzz_manifest.c core/pipe/{manifest,message}.c core/{tensor,storage}.c \
    core/sparse/rows.c core/base/{dtype,error,memory,object,text}.c transport/shm/heap.c
quietly build/fuzz/manifest -max_total_time="${FUZZ_SECONDS:-5}" -max_len=1024 \
    -artifact_prefix=build/fuzz/ build/fuzz/corpus
