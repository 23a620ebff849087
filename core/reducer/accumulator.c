/* An accumulator's memory, and the terms that it holds. */
#include "core/reducer/accumulator.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/collective/collective.h"

#include <inttypes.h>

enum { MOST_HELD_BYTES = 8 << 20, DEVICE_LINE = 128 };
static const char purpose[] = "fully sharded gradients";

gw_tensor *gwi_term_take(gw_accumulator *self, gwi_term *term) {
    gw_tensor *gradient = term->gradient;
    TAILQ_REMOVE(&self->terms, term, listed);
    term->entry->held--;
    self->held_bytes -= GWI_MAX(gwi_tensor_bytes(gradient), 1);
    gwi_release(term->lookup);
    free(term);
    return gradient;
}

void gwi_terms_drop(gw_accumulator *self, const gwi_sum_entry *entry) {
    for (gwi_term *term = TAILQ_FIRST(&self->terms), *next; term; term = next) {
        next = TAILQ_NEXT(term, listed);
        if (!entry || term->entry == entry)
            gwi_release(gwi_term_take(self, term));
    }
}

/* Its parameters are told when it comes, with a `change` of 1, and when it goes, with -1. */
static void count_in(const gw_accumulator *self, int change) {
    GWI_EACH_SUM(self) {
        gwi_parameter *parameter = gwi_sum_parameter(self, entry);
        gwi_parameter_set_has_accumulator(parameter, change > 0);
        gwi_parameter_count_optimizer(parameter, change, self->positions ? NULL : &entry->shards,
                                      false);
    }
}

static void destroy(gwi_object *object) {
    gw_accumulator *self = (gw_accumulator *)object;
    gwi_rounds_free(self);
    gwi_terms_drop(self, NULL);
    if (self->group)
        count_in(self, -1);
    if (self->group && self->device)
        gwi_parameters_note_reduction(self->list, NULL);
    GWI_EACH_SUM(self)
    gwi_release(entry->sum);
    if (!self->positions)
        free(self->filled);
    gwi_release(self->storage);
    gwi_release(self->sharding);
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
    const char *unfit = NULL;
    if (parameter->gradient_layout == GW_SPARSE && !parameter->table)
        unfit = "has sparse gradients, but is no table of a sharding";
    else if (self->has_tables != (parameter->table != NULL))
        unfit = self->has_tables ? "is no table, unlike the first" : "is a table, unlike the first";
    else if (parameter->local)
        unfit = "is each rank's own";
    else if (parameter->holders)
        unfit = "is tied across stages";
    else if (parameter->sharding &&
             !gwi_sharding_has_ranks_of(parameter->sharding, self->list->group))
        unfit = "is sharded over other ranks than the list's";
    else if (parameter->sharding != self->sharding ||
             gwi_parameter_computed_on(parameter) != self->device)
        unfit = "is in another place or sharding than the first";
    return unfit ? GWI_FAIL(GW_ERROR_UNSUPPORTED,
                            "parameter \"%s\" %s, so it cannot have this accumulator",
                            parameter->name, unfit)
                 : GW_OK;
}

static gw_group *owners_of(const gw_accumulator *self) {
    return self->sharding ? self->sharding->owners : self->list->group;
}

static bool has_single_copy(const gw_accumulator *self) {
    return self->sharding ? self->sharding->is_single_copy && !self->has_tables
                          : !self->device && gwi_can_have_single_copy(self->list->group);
}

/* A single copy starts with `filled` and `positions`. */
static gw_status lay_out(gw_accumulator *self, int32_t count, const int32_t *indices,
                         size_t *bytes) {
    const gw_parameters *list = self->list;
    GWI_TRY(gwi_parameters_check_indices(list, count, indices));
    self->entries = gwi_allocate((size_t)count, sizeof *self->entries, purpose);
    self->by_index =
        (gwi_sum_entry **)gwi_allocate((size_t)list->committed, sizeof(void *), purpose);
    if (!self->entries || !self->by_index)
        return GW_ERROR_MEMORY;
    self->known = list->committed;
    if (count) {
        const gwi_parameter *first = &list->items[gwi_index_at(indices, 0)];
        self->sharding = gwi_retain(first->sharding);
        self->device = gwi_parameter_computed_on(first);
        self->has_tables = first->table;
    }
    const gw_group *owners = owners_of(self);
    const bool is_single = has_single_copy(self);
    size_t dealt = 0;
    *bytes = is_single ? ((size_t)owners->size + 1) * (size_t)count * sizeof(uint64_t) : 0;
    for (; self->count < count; self->count++) {
        const int32_t index = gwi_index_at(indices, self->count);
        const gwi_parameter *parameter = &list->items[index];
        const gw_tensor *weights = parameter->tensor;
        GWI_TRY(check_parameter(self, index));
        gwi_sum_entry *entry = self->by_index[index] = &self->entries[self->count];
        *entry = (gwi_sum_entry){index,
                                 parameter->sharders && !is_single
                                     ? parameter->shards
                                     : gwi_scattered_shards(weights, owners->size, &dealt),
                                 .offset = gwi_round_up(*bytes, DEVICE_LINE)};
        *bytes = self->has_tables
                     ? 0
                     : entry->offset +
                           (is_single ? weights->elements *
                                            gwi_dtype_size(gwi_dtype_widened(weights->dtype))
                                      : gwi_length(gwi_shard_of(&entry->shards, owners->rank)) *
                                            gwi_dtype_size(weights->dtype));
        self->digest = gwi_hash(gwi_hash_number(self->digest, (uint64_t)index), &entry->shards,
                                sizeof entry->shards);
    }
    return GW_OK;
}

static gw_status view_flat(gwi_storage *storage, const gwi_device *device, gw_dtype dtype,
                           char *data, size_t elements, gw_tensor **view) {
    const gw_tensor flat = {
        .device = device, .dimensions = 1, .shape = {(int64_t)elements}, .strides = {1}};
    return gwi_tensor_view_like(&flat, dtype, data, storage, view);
}

static gw_status allocate_shards(gw_accumulator *self, size_t bytes) {
    const gwi_device *device = self->sharding && self->sharding->offloads ? NULL : self->device;
    self->filled = gwi_allocate((size_t)self->count, sizeof *self->filled, purpose);
    if (!self->filled)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_storage_create(device, bytes + 1, purpose, &self->storage));
    GWI_EACH_SUM(self)
    GWI_TRY(view_flat(self->storage, device, gwi_sum_parameter(self, entry)->tensor->dtype,
                      self->storage->data + entry->offset,
                      gwi_length(gwi_shard_of(&entry->shards, owners_of(self)->rank)),
                      &entry->sum));
    return gwi_rounds_create(self);
}

static gw_status allocate_tables(gw_accumulator *self) {
    self->filled = gwi_allocate((size_t)self->count, sizeof *self->filled, purpose);
    GWI_EACH_SUM(self) {
        const gw_tensor *form = gwi_sum_parameter(self, entry)->tensor;
        GWI_TRY(gwi_tensor_create(self->device, GW_SPARSE, gwi_dtype_widened(form->dtype),
                                  form->dimensions, form->shape, &entry->sum));
    }
    return self->filled ? GW_OK : GW_ERROR_MEMORY;
}

static void free_copy(void *copy) {
    gwi_single_copy_free(copy);
    free(copy);
}

static gw_status map_single_copy(gw_accumulator *self, size_t bytes) {
    gwi_single_copy *copy = gwi_allocate(1, sizeof *copy, purpose);
    if (!copy || gwi_storage_adopt(free_copy, copy, &self->storage) != GW_OK) {
        free(copy);
        return gwi_group_fail(owners_of(self), GW_ERROR_MEMORY);
    }
    GWI_TRY(gwi_single_copy_create(owners_of(self), bytes, purpose, copy));
    self->filled = (_Atomic uint64_t *)copy->data;
    self->positions = self->filled + self->count;
    GWI_EACH_SUM(self) {
        const gw_tensor *weights = gwi_sum_parameter(self, entry)->tensor;
        GWI_TRY(gwi_tensor_view_like(weights, gwi_dtype_widened(weights->dtype),
                                     copy->data + entry->offset, self->storage, &entry->sum));
    }
    return GW_OK;
}

static gw_status build(gw_accumulator *self, int32_t count, const int32_t *indices) {
    static const char name[] = "accumulator_create";
    gw_group *group = self->list->group;
    size_t bytes = 0;
    GWI_TRY(gwi_group_agree(group, name, lay_out(self, count, indices, &bytes)));
    const gwi_text mine = gwi_text_of("%d parameters (digest %" PRIx64 ")", count, self->digest);
    GWI_TRY(gwi_group_compare(group, name, "the accumulator", &mine));
    GWI_TRY(gwi_group_agree(group, name,
                            self->has_tables        ? allocate_tables(self)
                            : has_single_copy(self) ? map_single_copy(self, bytes)
                                                    : allocate_shards(self, bytes)));
    GWI_TRY(gwi_call_open_device(owners_of(self), name, self->device));
    self->group = owners_of(self);
    count_in(self, 1);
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

void gwi_sum_set_turn(gw_accumulator *self, gwi_sum_entry *entry, gwi_position turn) {
    entry->turn = turn;
    if (self->positions && !entry->held)
        *gwi_position_of(self, self->group->rank, entry) = turn;
}

static gw_status take_turns(gw_accumulator *self, size_t most_bytes) {
    return self->positions ? gwi_turns_take(self, most_bytes, GWI_WHILE_MOVING) : GW_OK;
}

static gw_status check_term(const gwi_parameter *parameter, const gw_lookup *lookup,
                            const gw_tensor *gradient) {
    if (!lookup) {
        GWI_TRY(gwi_parameter_check_gradient(parameter, gradient));
        return gwi_parameter_check_rows(parameter, gradient);
    }
    if (lookup->table == parameter->table)
        return gwi_lookup_check_gradient(lookup, gradient);
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "the look-up is in table \"%s\", which is not parameter \"%s\"",
                    gwi_lookup_name(lookup), parameter->name);
}

gw_status gwi_accumulator_add(gw_accumulator *self, int32_t index, gw_lookup *lookup,
                              gw_tensor *gradient) {
    GWI_TRY(require_entry(self, index));
    gwi_sum_entry *entry = self->by_index[index];
    gwi_parameter *parameter = gwi_sum_parameter(self, entry);
    GWI_TRY(check_term(parameter, lookup, gradient));
    GWI_TRY(gwi_group_status(self->group));
    GWI_TRY(require_room(entry));
    gwi_term *term = gwi_allocate(1, sizeof *term, "a gradient");
    if (!term)
        return GW_ERROR_MEMORY;
    *term = (gwi_term){.entry = entry,
                       .gradient = gwi_retain(gradient),
                       .lookup = gwi_retain(lookup),
                       .turn = entry->turn};
    TAILQ_INSERT_TAIL(&self->terms, term, listed);
    entry->held++;
    self->held_bytes += GWI_MAX(gwi_tensor_bytes(gradient), 1);
    gwi_sum_set_turn(self, entry, entry->turn + GWI_ONE_PASS);
    entry->is_in_pass = entry->has_terms = entry->has_new = true;
    gwi_parameter_set_reduced(parameter, entry->sum, GWI_PARTIAL, 1, (gwi_host_copy){0});
    return take_turns(self, MOST_HELD_BYTES);
}

gw_status gwi_accumulator_flush(gw_accumulator *self, gw_stream stream) {
    GWI_TRY(gwi_group_status(self->group));
    return self->rounds ? gwi_rounds_run(self, GWI_IN_PASS, stream) : take_turns(self, SIZE_MAX);
}

gw_status gwi_accumulator_end_pass(gw_accumulator *self, gw_stream stream) {
    GWI_TRY(gwi_group_status(self->group));
    GWI_EACH_SUM(self)
    GWI_TRY(require_room(entry));
    GWI_EACH_SUM(self) {
        if (!entry->is_in_pass)
            gwi_sum_set_turn(self, entry, entry->turn + GWI_ONE_PASS);
        entry->is_in_pass = false;
    }
    return self->rounds ? gwi_rounds_run(self, GWI_AFTER_PASS, stream) : take_turns(self, SIZE_MAX);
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
        gwi_sum_set_turn(self, entry, (entry->turn / GWI_ONE_CLEAR + 1) * GWI_ONE_CLEAR);
        entry->is_in_pass = entry->has_terms = entry->has_new = false;
        entry->has_average = entry->is_lost = false;
        gwi_parameter_set_gradient(gwi_sum_parameter(self, entry), NULL);
    }
    return take_turns(self, SIZE_MAX);
}

/* ---- The result ---- */

gwi_operand gwi_sum_shard(const gw_accumulator *self, const gwi_sum_entry *entry) {
    const gwi_interval shard = gwi_shard_of(&entry->shards, self->group->rank);
    const size_t size = gwi_dtype_size(entry->sum->dtype);
    const gw_group *replicas = self->sharding ? self->sharding->replicas : NULL;
    return gwi_operand_of(replicas ? replicas : self->group,
                          entry->sum->data + (self->positions ? shard.begin * size : 0),
                          gwi_length(shard), size);
}

gw_status gwi_accumulator_shard(gw_accumulator *self, int32_t index, gw_tensor **shard) {
    GWI_TRY(require_entry(self, index));
    const gwi_sum_entry *entry = self->by_index[index];
    const gwi_parameter *parameter = gwi_sum_parameter(self, entry);
    if (parameter->placement == GWI_PARTIAL)
        return gwi_parameter_require_replicated(parameter);
    if (!parameter->has_gradient) {
        *shard = NULL;
        return GW_OK;
    }
    const gw_tensor *sum = entry->sum;
    if (self->has_tables) {
        GWI_TRY(gwi_table_sum_write(self->sharding, parameter->table, entry->sum));
        return view_flat(sum->storage, sum->device, sum->dtype, (char *)sum->rows.values,
                         sum->rows.count * gwi_tensor_row_width(sum), shard);
    }
    const gwi_operand own = gwi_sum_shard(self, entry);
    return view_flat(self->storage, sum->device, sum->dtype, own.data, own.shards.elements, shard);
}
