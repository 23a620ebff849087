/* Making a sharding: its groups, its units, and the memory of its shards. */
#include "core/parameters/sharding.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/device/pinned.h"
#include "core/membership/membership.h"

#include <inttypes.h>

/* In bytes. It is what cuBLAS and compiled kernels want of a weight's address. */
enum { ALIGNMENT = 256 };
/* In elements. A granule this small unbalances no model. */
enum { SMALL_GRANULE = 64 << 10, FEWEST_GRANULES = 8 };
static const char purpose[] = "fully sharded weights";

static void destroy(gwi_object *object) {
    gw_sharding *self = (gw_sharding *)object;
    gwi_sharding_free_buffers(self);
    gwi_stream_destroy(self->device, self->uploads);
    gwi_sharded_weights_free(&self->single);
    gwi_release(self->storage);
    for (int i = 0; i < self->unit_count; i++)
        free(self->units[i].name);
    for (int i = 0; i < self->tensor_count; i++)
        gwi_release(self->tensors[i].form);
    gwi_block_free(&self->unit_memory);
    gwi_block_free(&self->tensor_memory);
    gwi_block_free(&self->operands);
    gwi_buffer_pool_free(&self->row_buffers);
    gwi_arena_free(&self->arena);
    gwi_merge_free(&self->merge);
    gwi_release(self->replicas);
    gwi_release(self->owners);
    gwi_release(self->group);
    free(self);
}

const gwi_kind gwi_sharding_kind = {"sharding", destroy};

/* Granules that divide evenly go in rank order, as NCCL's all-gather needs. */
static gwi_shard_spec deal(size_t elements, size_t granule, int ranks, size_t *dealt) {
    const size_t odd = gwi_divide_up(elements, granule) % (size_t)ranks,
                 first = odd ? *dealt % (size_t)ranks : 0;
    *dealt += odd;
    return (gwi_shard_spec){elements, granule, ranks, (int)first};
}

gwi_shard_spec gwi_scattered_shards(const gw_tensor *form, int ranks, size_t *dealt) {
    const size_t width = form->elements && form->dimensions ? gwi_tensor_row_width(form) : 1;
    /* The least common multiple, since a block is a power of two. */
    size_t granule = width * (GWI_NORM_BLOCK / GWI_MIN(width & -width, GWI_NORM_BLOCK));
    if (granule > GWI_MAX(SMALL_GRANULE, form->elements / FEWEST_GRANULES / (size_t)ranks))
        granule = GWI_NORM_BLOCK;
    return deal(form->elements, granule, ranks, dealt);
}

/* ---- Groups ---- */

static int host_of(const gw_group *group, int rank) {
    return group->context->link.hosts[group->members[rank].job_rank];
}

static gw_status count_owners(const gw_group *group, int wanted, int *ranks) {
    *ranks = wanted ? wanted : group->size;
    if (wanted == GW_EACH_HOST) {
        for (*ranks = 1; *ranks < group->size && host_of(group, *ranks) == host_of(group, 0);)
            ++*ranks;
        for (int rank = 0; rank < group->size; rank++)
            if (host_of(group, rank) != host_of(group, rank - rank % *ranks) ||
                group->size % *ranks)
                return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                                "sharding inside each host needs %d consecutive ranks on each, as "
                                "the first has",
                                *ranks);
    }
    if (*ranks > 0 && group->size % *ranks == 0)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "a copy of the weights cannot be sharded over %d ranks, since that does not "
                    "divide the group's %d",
                    wanted, group->size);
}

static gw_status check_options(gw_sharding *self, const gw_sharding_options *options, int *ranks) {
    if (options->offload && (options->offload != 1 || options->device == GW_DEVICE_CPU))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "offload is %d, but can only be 1, for weights on a GPU",
                        options->offload);
    GWI_TRY(count_owners(self->group, options->ranks, ranks));
    GWI_TRY(gwi_device_resolve(options->device, options->device_index, &self->device));
    self->offloads = options->offload;
    return self->offloads ? self->device->ops->stream_create(self->device->index, &self->uploads)
                          : GW_OK;
}

static gw_status form_groups(gw_sharding *self, const gw_sharding_options *options) {
    static const char name[] = "sharding_create";
    gw_group *group = self->group;
    int ranks = 0;
    GWI_TRY(gwi_group_agree(group, name, check_options(self, options, &ranks)));
    const gwi_text mine =
        gwi_text_of("%d ranks for a copy, on %s%s", ranks, self->device ? "a GPU" : "the host",
                    self->offloads ? ", offloaded" : "");
    GWI_TRY(gwi_group_compare(group, name, "the sharding", &mine));
    if (ranks == group->size) {
        /* So a rank that gathers meets one that steps in the header check, and both are told. */
        self->owners = gwi_retain(group);
    } else {
        GWI_TRY(gwi_group_grid(group, ranks, &self->owners, &self->replicas));
        gwi_group_make_part_of(self->owners, group);
        gwi_group_make_part_of(self->replicas, group);
    }
    const bool can = !self->device && gwi_can_have_single_copy(self->owners);
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &can, sizeof can, &all));
    self->is_single_copy = !memchr(all, false, (size_t)group->size);
    return GW_OK;
}

gw_status gwi_sharding_create(gw_group *group, const gw_sharding_options *options,
                              gw_sharding **sharding) {
    gw_sharding *made = gwi_object_create(&gwi_sharding_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->group = gwi_retain(group);
    made->last = made->before_last = made->ahead = -1;
    TAILQ_INIT(&made->buffers);
    return GWI_KEEP_IF_OK(form_groups(made, options), made, sharding);
}

bool gwi_sharding_has_ranks_of(const gw_sharding *self, const gw_group *group) {
    if (group->context != self->group->context || group->size != self->group->size)
        return false;
    for (int rank = 0; group != self->group && rank < group->size; rank++)
        if (group->members[rank].job_rank != self->group->members[rank].job_rank)
            return false;
    return true;
}

/* ---- Units ---- */

static gw_status require_uncommitted(const gw_sharding *self) {
    return self->is_committed ? GWI_FAIL(GW_ERROR_STATE, "the sharding is committed already")
                              : GW_OK;
}

gw_status gwi_sharding_check(const gw_sharding *self, const char *what, int32_t number, int count) {
    if (!self->is_committed)
        return GWI_FAIL(GW_ERROR_STATE, "the sharding has no memory: call gw_sharding_commit()");
    if (number >= 0 && number < count)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s %d is out of range: the sharding has %d", what, number,
                    count);
}

gw_status gwi_sharding_add_unit(gw_sharding *self, const char *name, int32_t *unit) {
    GWI_TRY(require_uncommitted(self));
    GWI_TRY(gwi_name_check(name));
    const size_t count = (size_t)self->unit_count, bytes = strlen(name) + 1;
    GWI_TRY(gwi_block_grow(&self->unit_memory, count + 1, sizeof(gwi_unit),
                           count * sizeof(gwi_unit), purpose));
    self->units = self->unit_memory.data;
    char *copy = gwi_allocate(1, bytes, purpose);
    if (!copy)
        return GW_ERROR_MEMORY;
    self->units[count] = (gwi_unit){memcpy(copy, name, bytes), .first = self->tensor_count};
    self->digest = gwi_hash(self->digest, name, bytes);
    if (unit)
        *unit = self->unit_count;
    self->unit_count++;
    return GW_OK;
}

static gw_status reserve_tensor(gw_sharding *self) {
    const size_t count = (size_t)self->tensor_count;
    GWI_TRY(gwi_block_grow(&self->tensor_memory, count + 1, sizeof(gwi_sharded_tensor),
                           count * sizeof(gwi_sharded_tensor), purpose));
    self->tensors = self->tensor_memory.data;
    return GW_OK;
}

gw_status gwi_sharding_add_tensor(gw_sharding *self, gw_tensor *form, int32_t *tensor) {
    GWI_TRY(require_uncommitted(self));
    if (!self->unit_count || self->units[self->unit_count - 1].is_table)
        return GWI_FAIL(GW_ERROR_STATE,
                        "the sharding has no unit for a tensor: call gw_sharding_add_unit()");
    const gwi_text text = gwi_tensor_text(form);
    if (!(self->is_single_copy || gwi_dtype_is_float(form->dtype)) || !gwi_tensor_is_compact(form))
        return GWI_FAIL(
            GW_ERROR_UNSUPPORTED,
            "a sharded tensor is %s, but must have no gaps or overlaps, and unless it is on "
            "the CPUs of one host, a floating-point type",
            text.data);
    const size_t count = (size_t)self->tensor_count;
    GWI_TRY(reserve_tensor(self));
    form->device = self->offloads ? NULL : self->device;
    self->tensors[count] = (gwi_sharded_tensor){gwi_retain(form), .unit = self->unit_count - 1};
    self->units[self->unit_count - 1].count++;
    self->digest = gwi_hash(self->digest, text.data, strlen(text.data));
    if (tensor)
        *tensor = self->tensor_count;
    self->tensor_count++;
    return GW_OK;
}

gw_status gwi_sharding_add_table(gw_sharding *self, const char *name, gw_tensor *form,
                                 int32_t *unit, int32_t *table) {
    if (!gwi_dtype_is_float(form->dtype) || !form->elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "table \"%.200s\" is %s, but needs a floating-point type and an element",
                        name, gwi_tensor_text(form).data);
    if (self->replicas || self->offloads)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "table \"%.200s\" needs a sharding that has one copy over all its ranks, "
                        "and is not offloaded: make another, which may be on the host",
                        name);
    /* Room first, so that no unit is left without its table. */
    const size_t count = (size_t)self->tensor_count;
    GWI_TRY(reserve_tensor(self));
    GWI_TRY(gwi_sharding_add_unit(self, name, unit));
    GWI_TRY(gwi_sharding_add_tensor(self, form, table));
    self->units[self->unit_count - 1].is_table = true;
    self->tensors[count].order = gwi_interleaving_of((size_t)form->shape[0], (size_t)form->shape[1],
                                                     (size_t)self->owners->size);
    self->digest = gwi_hash_number(self->digest, count);
    return GW_OK;
}

/* ---- Memory ---- */

static size_t shard_bytes(const gw_sharding *self, const gwi_sharded_tensor *tensor) {
    const size_t elements = gwi_length(gwi_shard_of(&tensor->shards, self->owners->rank));
    return gwi_round_up(elements * gwi_dtype_size(tensor->form->dtype), ALIGNMENT);
}

/* In a single copy each tensor starts a page, so that a write to one never affects another. */
static gw_status lay_out(gw_sharding *self, size_t *bytes) {
    size_t dealt = 0, whole = 0;
    for (int unit = 0; unit < self->unit_count; unit++)
        self->units[unit].bytes = 0;
    for (gwi_sharded_tensor *each = self->tensors; each < self->tensors + self->tensor_count;
         each++) {
        gwi_unit *unit = &self->units[each->unit];
        const size_t own = gwi_tensor_bytes(each->form);
        if (own > SIZE_MAX / 16 || whole > SIZE_MAX / 16)
            return GWI_FAIL(GW_ERROR_MEMORY, "unit \"%s\" is too large to address", unit->name);
        const int ranks = self->owners->size;
        each->shards = unit->is_table ? deal(each->form->elements, each->order.width, ranks, &dealt)
                                      : gwi_scattered_shards(each->form, ranks, &dealt);
        each->offset = self->is_single_copy ? whole : unit->bytes;
        /* A table's shards are gathered into a second half, and put in order from there. */
        unit->bytes += gwi_round_up(own, ALIGNMENT) * (unit->is_table ? 2 : 1);
        whole += gwi_round_up(own, gwi_page_bytes());
        *bytes = self->is_single_copy ? whole : *bytes + shard_bytes(self, each);
    }
    return GW_OK;
}

static void free_pinned(void *user) {
    gwi_pinned *pinned = user;
    gwi_pinned_free(pinned, gwi_device_deadline(pinned->device));
}

static gw_status allocate_pinned(gw_sharding *self, size_t bytes) {
    gwi_pinned *pinned;
    GWI_TRY(gwi_pinned_take(self->device, bytes, purpose, &pinned));
    if (gwi_storage_adopt(free_pinned, pinned, &self->storage) != GW_OK) {
        free_pinned(pinned);
        return GW_ERROR_MEMORY;
    }
    self->storage->data = memset(pinned->data, 0, bytes);
    return GW_OK;
}

static gw_status allocate_shards(gw_sharding *self, size_t bytes) {
    GWI_TRY(gwi_block_reserve(&self->operands, (size_t)self->tensor_count + 1, sizeof(gwi_operand),
                              purpose));
    GWI_TRY(self->offloads ? allocate_pinned(self, bytes + 1)
                           : gwi_storage_create(self->device, bytes + 1, purpose, &self->storage));
    char *next = self->storage->data;
    for (int i = 0; i < self->tensor_count; i++) {
        self->tensors[i].shard = next;
        next += shard_bytes(self, &self->tensors[i]);
    }
    return GW_OK;
}

static gw_status map_single_copy(gw_sharding *self, size_t bytes) {
    GWI_TRY(gwi_sharded_weights_create(self, self->owners, bytes, &self->single));
    for (gwi_sharded_tensor *each = self->tensors; each < self->tensors + self->tensor_count;
         each++)
        if (gwi_is_table(each))
            gwi_single_copy_use_huge_pages(self->owners, self->single.copy.data + each->offset,
                                           gwi_tensor_bytes(each->form));
    return GW_OK;
}

gw_status gwi_sharding_commit(gw_sharding *self) {
    static const char name[] = "sharding_commit";
    GWI_TRY(require_uncommitted(self));
    const gwi_text mine = gwi_text_of("%d tensors in %d units (digest %" PRIx64 ")",
                                      self->tensor_count, self->unit_count, self->digest);
    GWI_TRY(gwi_group_compare(self->group, name, "the sharded weights", &mine));
    /* So that two shardings of the same shapes are not taken for each other. */
    self->digest = gwi_hash_number(self->digest, self->group->id + self->group->shardings++);
    size_t bytes = 0;
    GWI_TRY(lay_out(self, &bytes));
    const gw_status status = gwi_group_agree(self->group, name,
                                             self->is_single_copy ? map_single_copy(self, bytes)
                                                                  : allocate_shards(self, bytes));
    self->is_committed = status == GW_OK;
    if (self->is_committed)
        return GW_OK;
    gwi_sharded_weights_free(&self->single);
    gwi_release(self->storage);
    self->single = (gwi_sharded_weights){0};
    self->storage = NULL;
    return status;
}
