/* What the NCCL double offers beyond the real one. It exports these as TEST_NCCL_CONTROLS. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define TEST_NCCL_CONTROLS "test_nccl"

/* For this process. */
typedef struct {
    atomic_int opened, aborted;     /* communicators */
    atomic_int kernels;             /* that were launched: one for each group of calls */
    atomic_int sends_with_receives; /* those of them that had both */
    atomic_int on_library_threads;  /* and those that one of Gradwire's own threads launched */

    /* Sabotage. */
    void (*_Atomic before_kernel)(void); /* runs on the stream's thread */
    atomic_bool stall_kernels;           /* they do nothing until an abort */
    atomic_bool stall_connecting;        /* this rank never answers a first call */
    atomic_bool stall_opening;           /* this rank never joins */
    atomic_bool fail_kernels;            /* they stall, with an asynchronous error */
    atomic_bool hang_abort;              /* it ends the kernels, but never returns */
} test_nccl_controls;
