/* The NCCL functions that we call, opened at run time. */
#ifndef GWI_NCCL_LIBRARY_H
#define GWI_NCCL_LIBRARY_H

#include "transport/nccl/abi.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GWI_NCCL_CALL_MEMBER(name, ...) gwi_nccl_result (*name)(__VA_ARGS__);
#define GWI_NCCL_TEXT_MEMBER(name, ...) const char *(*name)(__VA_ARGS__);
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    GWI_NCCL_CALLS(GWI_NCCL_CALL_MEMBER)
    GWI_NCCL_TEXTS(GWI_NCCL_TEXT_MEMBER)
} gwi_nccl_functions;

/* Filled once gwi_nccl_probe() has succeeded. */
extern gwi_nccl_functions gwi_nccl_library;

#endif
