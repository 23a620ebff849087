/* An accumulator's calls: its memory, the turn that each term gets, and agreeing on the result. */
#include "core/reducer/accumulator.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"

#include <inttypes.h>

enum { MOST_HELD_BYTES = 8 << 20 };
static const char purpose[] = "fully sharded gradients";

static gwi_parameter *parameter_of(const gw_accumulator *self, const gwi_sum_entry *entry) {
    return &self->list->items[entry->index];
}

/* Sets `entry` to each in turn. */
#define EACH_SUM(self)                                                                             \
    for (gwi_sum_entry *entry = (self)->entries; entry < (self)->entries + (self)->count; entry++)

static void destroy(gwi_object *object) {
    gw_accumulator *self = (gw_accumulator *)object;
    gwi_terms_drop(self, NULL);
    EACH_SUM (self) {
        if (self->group)
            gwi_parameter_set_has_accumulator(parameter_of(self, entry), false);
        gwi_release(entry->sum);
    }
    gwi_release(self->storage);
    gwi_release(self->list);
    free(self->entries);
    free((void *)self->by_index);
    free(self);
}

const gwi_kind gwi_accumulator_kind = {"accumulator", destroy};

/* ---- Making one ---- */

static gw_status check_parameter(const gw_accumulator *self, int32_t index) {
    const gwi_parameter *parameter = &self->list->items[index];
    if (self->by_index[index])
        return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is listed twice", parameter->name);
    if (parameter->has_bucket || parameter->has_accumulator)
        return GWI_FAIL(GW_ERROR_STATE, "parameter \"%s\" has a reducer or an accumulator already",
                        parameter->name);
    const char *unfit = parameter->tensor->device                 ? "is on a GPU"
                        : parameter->gradient_layout == GW_SPARSE ? "has sparse gradients"
                        : parameter->local                        ? "is each rank's own"
                        : parameter->holders                      ? "is tied across stages"
                                                                  : NULL;
    return unfit ? GWI_FAIL(GW_ERROR_UNSUPPORTED,
                            "parameter \"%s\" %s, so it can have no accumulator", parameter->name,
                            unfit)
                 : GW_OK;
}

static gw_status lay_out(gw_accumulator *self, int32_t count, const int32_t *indices, size_t *bytes,
                         uint64_t *digest) {
    const gw_parameters *list = self->list;
    GWI_TRY(gwi_parameters_check_indices(list, count, indices));
    self->entries = gwi_allocate((size_t)count, sizeof *self->entries, purpose);
    self->by_index =
        (gwi_sum_entry **)gwi_allocate((size_t)list->committed, sizeof(void *), purpose);
    if (!self->entries || !self->by_index)
        return GW_ERROR_MEMORY;
    self->known = list->committed;
    *bytes = ((size_t)list->group->size + 1) * (size_t)count * sizeof(uint64_t);
    for (; self->count < count; self->count++) {
        const int32_t index = gwi_index_at(indices, self->count);
        const gw_tensor *weights = list->items[index].tensor;
        GWI_TRY(check_parameter(self, index));
        gwi_sum_entry *entry = self->by_index[index] = &self->entries[self->count];
        *entry = (gwi_sum_entry){.index = index, .offset = gwi_round_up(*bytes, GWI_CACHE_LINE)};
        *bytes =
            entry->offset + weights->elements * gwi_dtype_size(gwi_dtype_widened(weights->dtype));
        *digest = gwi_hash_number(*digest, (uint64_t)index);
    }
    return GW_OK;
}

static void free_copy(void *copy) {
    gwi_single_copy_free(copy);
    free(copy);
}

static gw_status view_sums(gw_accumulator *self, char *data) {
    self->filled = (_Atomic uint64_t *)data;
    self->positions = self->filled + self->count;
    EACH_SUM (self) {
        const gw_tensor *weights = parameter_of(self, entry)->tensor;
        GWI_TRY(gwi_tensor_view_like(weights, gwi_dtype_widened(weights->dtype),
                                     data + entry->offset, self->storage, &entry->sum));
    }
    return GW_OK;
}

static gw_status build(gw_accumulator *self, int32_t count, const int32_t *indices) {
    static const char name[] = "accumulator_create";
    gw_group *group = self->list->group;
    size_t bytes = 0;
    uint64_t digest = 0;
    GWI_TRY(gwi_group_agree(group, name, lay_out(self, count, indices, &bytes, &digest)));
    const gwi_text mine = gwi_text_of("%d parameters (digest %" PRIx64 ")", count, digest);
    GWI_TRY(gwi_group_compare(group, name, "the accumulator", &mine));
    gwi_single_copy *copy = gwi_allocate(1, sizeof *copy, purpose);
    if (!copy || gwi_storage_adopt(free_copy, copy, &self->storage) != GW_OK) {
        free(copy);
        return gwi_group_fail(group, GW_ERROR_MEMORY);
    }
    GWI_TRY(gwi_single_copy_create(group, bytes, purpose, copy));
    GWI_TRY(gwi_group_agree(group, name, view_sums(self, copy->data)));
    self->group = group;
    EACH_SUM (self)
        gwi_parameter_set_has_accumulator(parameter_of(self, entry), true);
    return GW_OK;
}

gw_status gwi_accumulator_create(gw_parameters *list, int32_t count, const int32_t *indices,
                                 gw_accumulator **accumulator) {
    gw_accumulator *made = gwi_object_create(&gwi_accumulator_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->list = gwi_retain(list);
    made->object.family = &list->object;
    TAILQ_INIT(&made->terms);
    return GWI_KEEP_IF_OK(build(made, count, indices), made, accumulator);
}

/* ---- Backward passes ---- */

static gw_status require_entry(const gw_accumulator *self, int32_t index) {
    GWI_TRY(gwi_parameters_check_indices(self->list, 1, &index));
    if (index < self->known && self->by_index[index])
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is not in this accumulator",
                    self->list->items[index].name);
}

/* A position's fields must not overflow into each other. */
static gw_status require_room(const gwi_sum_entry *entry) {
    if (entry->turn % GWI_ONE_CLEAR < GWI_ONE_CLEAR - GWI_ONE_PASS &&
        entry->turn < GWI_LAST_TURN - 2 * GWI_ONE_CLEAR)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_STATE,
                    "there have been a million passes or clears since gw_accumulator_finish()");
}

gw_status gwi_accumulator_add(gw_accumulator *self, int32_t index, gw_tensor *gradient) {
    GWI_TRY(require_entry(self, index));
    gwi_sum_entry *entry = self->by_index[index];
    gwi_parameter *parameter = parameter_of(self, entry);
    GWI_TRY(gwi_parameter_check_gradient(parameter, gradient));
    GWI_TRY(gwi_group_status(self->group));
    GWI_TRY(require_room(entry));
    GWI_TRY(gwi_terms_hold(self, entry, gradient));
    gwi_terms_set_turn(self, entry, entry->turn + GWI_ONE_PASS);
    entry->is_in_pass = entry->has_terms = true;
    gwi_parameter_set_reduced(parameter, entry->sum, GWI_PARTIAL, 1, (gwi_host_copy){0});
    return gwi_terms_add(self, MOST_HELD_BYTES, GWI_WHILE_MOVING);
}

gw_status gwi_accumulator_end_pass(gw_accumulator *self) {
    GWI_TRY(gwi_group_status(self->group));
    EACH_SUM (self)
        GWI_TRY(require_room(entry));
    EACH_SUM (self) {
        if (!entry->is_in_pass)
            gwi_terms_set_turn(self, entry, entry->turn + GWI_ONE_PASS);
        entry->is_in_pass = false;
    }
    return gwi_terms_add(self, SIZE_MAX, GWI_WHILE_MOVING);
}

/* No memory is touched: the first term after a clear overwrites the sum. */
gw_status gwi_accumulator_clear(gw_accumulator *self, int32_t count, const int32_t *indices) {
    GWI_TRY(gwi_parameters_check_indices(self->list, count, indices));
    GWI_TRY(gwi_group_status(self->group));
    for (int32_t at = 0; at < count; at++) {
        GWI_TRY(require_entry(self, gwi_index_at(indices, at)));
        GWI_TRY(require_room(self->by_index[gwi_index_at(indices, at)]));
    }
    for (int32_t at = 0; at < count; at++) {
        gwi_sum_entry *entry = self->by_index[gwi_index_at(indices, at)];
        if (entry->held)
            gwi_terms_drop(self, entry);
        gwi_terms_set_turn(self, entry, (entry->turn / GWI_ONE_CLEAR + 1) * GWI_ONE_CLEAR);
        entry->is_in_pass = entry->has_terms = entry->is_lost = false;
        gwi_parameter_set_gradient(parameter_of(self, entry), NULL);
    }
    return gwi_terms_add(self, SIZE_MAX, GWI_WHILE_MOVING);
}

/* ---- Finishing ---- */

/* What each rank tells the others of each entry. */
typedef struct {
    uint32_t clears, has_terms;
} summary;

/* Gives the list an entry's sum, from the ranks' summaries of it. Returns whether there is one. */
static bool conclude(gw_accumulator *self, gwi_sum_entry *entry, const summary *all) {
    const size_t stride = (size_t)self->count;
    const summary mine = all[(size_t)self->group->rank * stride];
    uint32_t clears = 0;
    bool is_used = false;
    for (size_t rank = 0; rank < (size_t)self->group->size; rank++)
        clears = GWI_MAX(clears, all[rank * stride].clears);
    for (size_t rank = 0; rank < (size_t)self->group->size; rank++)
        is_used |= all[rank * stride].has_terms && all[rank * stride].clears == clears;
    entry->is_lost |= mine.has_terms && mine.clears < clears;
    entry->is_in_pass = false;
    gwi_terms_set_turn(self, entry, 0);
    if (entry->is_lost)
        gwi_parameter_set_reduced(parameter_of(self, entry), entry->sum, GWI_PARTIAL, 1,
                                  (gwi_host_copy){0});
    else
        gwi_parameter_set_reduced(parameter_of(self, entry), is_used ? entry->sum : NULL,
                                  is_used ? GWI_ACCUMULATED : GWI_REPLICATED, 1,
                                  (gwi_host_copy){0});
    return is_used;
}

static gw_status require_nothing_lost(const gw_accumulator *self) {
    EACH_SUM (self)
        if (entry->is_lost)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "rank %d's gradient of parameter \"%s\" is lost, since another rank "
                            "zeroed their sum more often: a pass that is thrown away must be made "
                            "on all ranks, or be followed by a step",
                            self->group->context->link.rank, parameter_of(self, entry)->name);
    return GW_OK;
}

gw_status gwi_accumulator_finish(gw_accumulator *self) {
    static const char name[] = "accumulator_finish";
    gw_group *group = self->group;
    GWI_TRY(gwi_group_status(group));
    GWI_SCOPED_FREE summary *mine = gwi_allocate((size_t)self->count, sizeof *mine, purpose);
    if (!mine)
        return gwi_group_fail(group, GW_ERROR_MEMORY);
    EACH_SUM (self) {
        mine[entry - self->entries] =
            (summary){(uint32_t)(entry->turn / GWI_ONE_CLEAR), entry->has_terms};
        gwi_terms_set_turn(self, entry, GWI_LAST_TURN);
    }
    /* Only once all ranks are known to be here is it safe to wait for a turn without giving up. */
    GWI_TRY(gwi_terms_add(self, 0, GWI_UNTIL_CALLED));
    GWI_TRY(gwi_group_agree(group, name, GW_OK));
    GWI_TRY(gwi_terms_add(self, 0, GWI_UNTIL_ADDED));
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, mine, (size_t)self->count * sizeof *mine, &all));
    for (int at = 0; at < self->count; at++) {
        const bool is_used = conclude(self, &self->entries[at], (const summary *)all + at);
        if (group->rank == 0)
            self->filled[at] = is_used;
    }
    self->has_given_up = false;
    /* No rank may start a pass while another still shows its last turn. */
    return gwi_group_agree(group, name, require_nothing_lost(self));
}
