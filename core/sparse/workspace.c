#include "core/sparse/workspace.h"

typedef struct {
    gwi_storage *storage;
    size_t turn; /* when it was last handed out */
} result;

/* A result that nobody has needed for this many turns, beyond a full round of them, is freed. */
enum { IDLE_TURNS = 64 };

static void drop_idle(gwi_sparse_workspace *workspace) {
    result *results = workspace->results.data;
    for (size_t i = workspace->result_count; i-- > 0;) {
        if (workspace->turn - results[i].turn > IDLE_TURNS + workspace->result_count) {
            gwi_release(results[i].storage);
            results[i] = results[--workspace->result_count];
        }
    }
}

gw_status gwi_sparse_workspace_result(gwi_sparse_workspace *workspace, size_t bytes,
                                      gwi_storage **storage) {
    workspace->turn++;
    drop_idle(workspace);
    const size_t count = workspace->result_count;
    GWI_TRY(gwi_block_grow(&workspace->results, count + 1, sizeof(result), count * sizeof(result),
                           "a sparse result"));
    result *results = workspace->results.data, *best = NULL;
    for (result *candidate = results; candidate < results + count; candidate++) {
        const size_t capacity = candidate->storage->block.bytes;
        if (gwi_object_is_unique(candidate->storage) && capacity >= bytes &&
            (!best || capacity < best->storage->block.bytes))
            best = candidate;
    }
    if (!best) {
        best = &results[count];
        GWI_TRY(gwi_storage_create(NULL, bytes + bytes / 2, "a sparse result", &best->storage));
        workspace->result_count++;
    }
    best->turn = workspace->turn;
    *storage = best->storage;
    return GW_OK;
}

void gwi_sparse_workspace_free(gwi_sparse_workspace *workspace, gwi_heap *heap) {
    for (size_t i = 0; i < workspace->result_count; i++)
        gwi_release(((result *)workspace->results.data)[i].storage);
    gwi_merge_free(&workspace->local);
    gwi_merge_free(&workspace->owned);
    gwi_block_free(&workspace->per_rank);
    gwi_block_free(&workspace->merged);
    gwi_block_free(&workspace->encoded);
    gwi_block_free(&workspace->indices);
    gwi_block_free(&workspace->values);
    gwi_block_free(&workspace->results);
    gwi_heap_free(heap, &workspace->shared_merged);
}
