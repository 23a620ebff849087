/* A submitted gradient takes its parameter's average, so no other parameter may have it too. */
#include "core/reducer/reducer.h"

#include "core/base/hash.h"

/* A dense gradient is written in place, and a sparse one gets new rows. Null if neither happens. */
static const void *target_of(const gw_tensor *gradient) {
    if (gradient->layout == GW_SPARSE)
        return gradient;
    return gradient->elements ? gradient->data : NULL;
}

/* The claim on `target`, or the empty place where it belongs. */
static gwi_claim *find(const gw_reducer *reducer, const void *target) {
    const size_t size = 2 * (size_t)reducer->count;
    for (size_t probe = gwi_hash_number(0, (uintptr_t)target) % size;; probe = (probe + 1) % size)
        if (!reducer->claims[probe].target || reducer->claims[probe].target == target)
            return &reducer->claims[probe];
}

static void claim(gw_reducer *reducer, gwi_claim *found, const void *target, int32_t index) {
    *found = (gwi_claim){target, index};
    reducer->has_claims = true;
}

gw_status gwi_claims_check(gw_reducer *reducer, int32_t index, const gw_tensor *gradient,
                           bool final) {
    const void *target = target_of(gradient);
    if (!target)
        return GW_OK;
    const gwi_bucket_entry *entry = &reducer->entries[index];
    if (final && gradient->layout == GW_DENSE && target != entry->buffer->data &&
        gradient->storage == gwi_bucket_arena(entry->bucket))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\" cannot have another parameter's buffer as its gradient",
                        reducer->list->items[index].name);
    gwi_claim *found = find(reducer, target);
    if (found->target)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameters \"%s\" and \"%s\" have the same %s tensor as their gradient: "
                        "give each its own",
                        reducer->list->items[found->index].name, reducer->list->items[index].name,
                        gradient->layout == GW_SPARSE ? "sparse" : "dense");
    if (final)
        claim(reducer, found, target, index);
    return GW_OK;
}

void gwi_claims_reset(gw_reducer *reducer) {
    if (!reducer->has_claims)
        return;
    reducer->has_claims = false;
    memset(reducer->claims, 0, 2 * (size_t)reducer->count * sizeof *reducer->claims);
    for (int32_t index = 0; index < reducer->count; index++) {
        const gw_tensor *submitted = reducer->entries[index].submitted;
        const void *target = submitted ? target_of(submitted) : NULL;
        if (target)
            claim(reducer, find(reducer, target), target, index);
    }
}
