# shellcheck shell=bash
# ThreadSanitizer, on the queues' and UCX's threads, the pool, and aborts from another thread.
configure_for_tests build/threads 'CFLAGS=-O1 -g1 -fsanitize=thread'
quietly make -C build/threads -j"$(nproc)" tests/faults/threads
# UCX's hooks on mmap crash the sanitizer, which also cannot start with widely randomized addresses.
UCX_MEM_EVENTS=no TSAN_OPTIONS=halt_on_error=1 setarch -R build/threads/tests/faults/threads
