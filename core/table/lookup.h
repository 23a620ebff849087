/* One look-up in a table: forward.c runs it, and gradients.c has its backward pass. */
#pragma once

#include "core/table/ids.h"

extern const gwi_kind gwi_lookup_kind;

struct gw_lookup {
    gwi_object object;
    gw_sharding *sharding;
    const gwi_sharded_tensor *table;
    gw_lookup_options options;
    gwi_id_tensors given; /* retained, as is the output, until it has run */
    gw_tensor *output;    /* null once it has run */
    bool is_running;      /* so that one that is listed twice is noticed */
    size_t id_count;      /* in the caller's tensor */

    gwi_arena arena; /* of `ids` and `rows` */
    gwi_ids ids;
    gwi_storage *winners; /* under GW_POOL_MAX */
    /* For the sample weights' gradient: each id's row or null, and the memory that came for them.
     */
    gwi_bags rows;
    gw_dtype row_dtype;
    gwi_storage *fetched;
};

gw_status gwi_lookup_create(gw_sharding *sharding, int32_t table, gwi_id_tensors given,
                            gw_tensor *output, const gw_lookup_options *options,
                            gw_lookup **lookup);
/* Lets go of the caller's tensors. */
void gwi_lookup_end(gw_lookup *self);
/* Fails unless it has run, and `gradient` fits its output. */
gw_status gwi_lookup_check_gradient(const gw_lookup *self, const gw_tensor *gradient);

gw_status gwi_sharding_look_up(gw_sharding *sharding, int32_t count, gw_lookup *const *lookups,
                               gw_stream stream);

static inline const char *gwi_lookup_name(const gw_lookup *self) {
    return self->sharding->units[self->table->unit].name;
}
