#include "core/runtime/workspace.h"

void gwi_sparse_workspace_free(gwi_sparse_workspace *workspace, gwi_heap *heap) {
    gwi_merge_free(&workspace->local);
    gwi_merge_free(&workspace->owned);
    gwi_block_free(&workspace->per_rank);
    gwi_block_free(&workspace->merged);
    gwi_block_free(&workspace->encoded);
    gwi_block_free(&workspace->indices);
    gwi_block_free(&workspace->values);
    gwi_buffer_pool_free(&workspace->results);
    gwi_heap_free(heap, &workspace->shared_merged);
}
