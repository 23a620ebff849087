# shellcheck shell=bash
# ThreadSanitizer, on the queues' and UCX's threads, the pool, and aborts from another thread.
configure_for_tests build/threads 'CFLAGS=-O1 -g1 -fsanitize=thread'
quietly make -C build/threads -j"$(nproc)" tests/faults/threads
# GCC 12's runtime cannot start where addresses are randomized widely.
TSAN_OPTIONS=halt_on_error=1 setarch -R build/threads/tests/faults/threads
