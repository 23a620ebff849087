/* The ids of a look-up, checked and copied to the host. */
#pragma once

#include "core/table/bags.h"

/* Starts as zeros. Without pooling, each id is a bag. */
typedef struct {
    size_t count, length; /* bags, and the ids in them */
    int64_t *ids;
    uint32_t *starts; /* bag b has those from starts[b] up to starts[b + 1] */
    double *weights;  /* one for each id, or null */
    bool averages;
    int64_t padding; /* an id that adds nothing to a bag and gets no gradient, or -1 */
} gwi_ids;

/* A caller's tensors. Without `offsets`, all bags are equally long. */
typedef struct {
    size_t bags;
    const gw_tensor *ids, *offsets, *weights;
} gwi_id_tensors;

/* Fills the first five fields. Its arrays come from `arena`. Refuses what is out of range.
 */
gw_status gwi_ids_read(const gwi_table_call *call, const gwi_sharded_tensor *table,
                       gwi_id_tensors given, gwi_arena *arena, gwi_ids *ids);

/* What all of a bag's rows are multiplied by. */
static inline double gwi_bag_factor(const gwi_ids *ids, size_t bag) {
    if (!ids->averages)
        return 1;
    size_t count = 0;
    for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++)
        count += ids->ids[at] != ids->padding;
    return 1.0 / (double)GWI_MAX(count, 1);
}
