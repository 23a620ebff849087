/* Memory that a group's sparse reductions reuse, so that a steady step allocates nothing. */
#ifndef GWI_RUNTIME_WORKSPACE_H
#define GWI_RUNTIME_WORKSPACE_H

#include "core/tensor/buffer_pool.h"
#include "core/tensor/merge.h"

typedef struct {
    gwi_merge local, owned;
    gwi_block per_rank, merged, encoded, indices, values;
    gwi_region shared_merged; /* takes the place of `merged` where peers can read it */
    gwi_buffer_pool results;
} gwi_sparse_workspace;

void gwi_sparse_workspace_free(gwi_sparse_workspace *workspace, gwi_heap *heap);

#endif
