/* Memory that a group's sparse reductions reuse, so that a steady step allocates nothing. */
#ifndef GWI_WORKSPACE_H
#define GWI_WORKSPACE_H

#include "core/sparse/merge.h"

typedef struct {
    gwi_merge local, owned;
    gwi_block per_rank, merged, encoded, indices, values;
    gwi_region shared_merged; /* takes the place of `merged` where peers can read it */
    gwi_block results;        /* storages that were handed out, to be used again once let go */
    size_t result_count, turn;
} gwi_sparse_workspace;

/* Storage of at least `bytes` that no tensor uses. The workspace keeps the reference. */
gw_status gwi_sparse_workspace_result(gwi_sparse_workspace *workspace, size_t bytes,
                                      gwi_storage **storage);
void gwi_sparse_workspace_free(gwi_sparse_workspace *workspace, gwi_heap *heap);

#endif
