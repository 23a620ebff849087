#include "core/tensor/buffer_pool.h"

typedef struct {
    gwi_storage *storage;
    size_t turn; /* when it was last handed out */
} loan;

enum {
    /* Storage that nobody has needed for this many turns, beyond a full round, is let go. */
    IDLE_TURNS = 64,
    /* Bounds a round, and so the search, when a caller keeps every result. */
    LONGEST_ROUND = 1024,
    /* A small result that is kept must not pin storage more than this many times its size. */
    MOST_SLACK = 8
};

static void drop_idle(gwi_buffer_pool *pool) {
    loan *loans = pool->loans.data;
    for (size_t i = pool->count; i-- > 0;) {
        if (pool->turn - loans[i].turn > IDLE_TURNS + GWI_MIN(pool->count, LONGEST_ROUND)) {
            gwi_release(loans[i].storage);
            loans[i] = loans[--pool->count];
        }
    }
}

static bool suits(const gwi_storage *storage, size_t bytes) {
    const size_t capacity = storage->block.bytes;
    return capacity >= bytes && capacity / MOST_SLACK <= GWI_MAX(bytes, GWI_PAGE) &&
           gwi_object_is_unique(storage);
}

gw_status gwi_buffer_pool_take(gwi_buffer_pool *pool, size_t bytes, const char *purpose,
                               gwi_storage **storage) {
    pool->turn++;
    drop_idle(pool);
    const size_t count = pool->count;
    GWI_TRY(gwi_block_grow(&pool->loans, count + 1, sizeof(loan), count * sizeof(loan), purpose));
    loan *loans = pool->loans.data, *best = NULL;
    for (loan *candidate = loans; candidate < loans + count; candidate++)
        if (suits(candidate->storage, bytes) &&
            (!best || candidate->storage->block.bytes < best->storage->block.bytes))
            best = candidate;
    if (!best) {
        best = &loans[count];
        GWI_TRY(gwi_storage_create(NULL, bytes + bytes / 2, purpose, &best->storage));
        pool->count++;
    }
    best->turn = pool->turn;
    *storage = best->storage;
    return GW_OK;
}

void gwi_buffer_pool_trim(gwi_buffer_pool *pool, size_t bytes) {
    loan *loans = pool->loans.data;
    for (size_t i = 0; i < pool->count;) {
        if (loans[i].storage->block.bytes <= bytes) {
            bytes -= loans[i++].storage->block.bytes;
        } else {
            gwi_release(loans[i].storage);
            loans[i] = loans[--pool->count];
        }
    }
}

void gwi_buffer_pool_free(gwi_buffer_pool *pool) {
    for (size_t i = 0; i < pool->count; i++)
        gwi_release(((loan *)pool->loans.data)[i].storage);
    gwi_block_free(&pool->loans);
}
