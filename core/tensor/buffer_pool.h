/* Storage for results, used again once no tensor refers to it. For one thread at a time. */
#pragma once

#include "core/tensor/tensor.h"

/* Starts as zeros. */
typedef struct {
    gwi_block loans;
    size_t count, turn;
} gwi_buffer_pool;

/* Storage of at least `bytes` that no tensor uses. The pool keeps the reference. */
gw_status gwi_buffer_pool_take(gwi_buffer_pool *pool, size_t bytes, const char *purpose,
                               gwi_storage **storage);
/* Forgets storage until at most `bytes` are kept. What is in use lives on until it is released. */
void gwi_buffer_pool_trim(gwi_buffer_pool *pool, size_t bytes);
void gwi_buffer_pool_free(gwi_buffer_pool *pool);
