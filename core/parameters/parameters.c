/* Building a parameter list and agreeing on it. */
#include "core/parameters/parameters.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/device/device.h"

#include <search.h>

static void destroy(gwi_object *object) {
    gw_parameters *list = (gw_parameters *)object;
    for (int i = 0; i < list->count; i++) {
        gwi_release(list->items[i].sharding);
        gwi_release(list->items[i].tensor);
        gwi_release(list->items[i].gradient);
        gwi_release(list->items[i].holders);
    }
    gwi_block_free(&list->item_memory);
    tdestroy(list->by_name, free);
    gwi_release(list->ties);
    gwi_release(list->group);
    free(list);
}

const gwi_kind gwi_parameters_kind = {"parameter list", destroy};

gw_status gwi_parameters_create(gw_group *group, gw_parameters **parameters) {
    gw_parameters *made = gwi_object_create(&gwi_parameters_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->group = gwi_retain(group);
    made->object.family = &made->object;
    *parameters = made;
    return GW_OK;
}

typedef struct {
    const char *name;
    int index;
} named;

static int by_name(const void *left, const void *right) {
    return strcmp(((const named *)left)->name, ((const named *)right)->name);
}

int gwi_parameters_find(const gw_parameters *list, const char *name) {
    named *const *found = tfind(&(named){.name = name}, &list->by_name, by_name);
    return found ? (*found)->index : -1;
}

static gw_status check_weights(const char *name, const gw_tensor *weights,
                               gw_layout gradient_layout) {
    const char *need = NULL;
    if (gradient_layout != GW_DENSE && gradient_layout != GW_SPARSE)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\": gradient_layout %d does not exist",
                        name, gradient_layout);
    if (!gwi_dtype_is_float(weights->dtype))
        need = "of a floating-point type";
    else if (weights->layout != GW_DENSE || !gwi_tensor_is_compact(weights))
        need = "dense, with no gaps or overlaps";
    else if (gradient_layout == GW_SPARSE &&
             (!weights->dimensions || !gwi_tensor_is_contiguous(weights)))
        need = "a row-major table to take sparse gradients";
    else if (weights->read_only)
        need = "writable, not read-only";
    return need ? GWI_FAIL(GW_ERROR_UNSUPPORTED, "parameter \"%s\" is %s, but must be %s", name,
                           gwi_tensor_text(weights).data, need)
                : GW_OK;
}

static gw_status check_place(const gw_parameters *list, const char *name,
                             const gw_tensor *weights) {
    if (!weights->device || !list->device || weights->device == list->device)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                    "parameter \"%s\" is on GPU %d, but the list has parameters on GPU %d: make a "
                    "list for each GPU",
                    name, weights->device->index, list->device->index);
}

/* What ranks must agree on, which does not include the number of each one's GPU. */
static gwi_text describe(const gwi_parameter *parameter) {
    gwi_text text = gwi_text_of(
        "%s\"%.200s\", %s%s, %s gradients", parameter->local ? "its own " : "", parameter->name,
        gwi_tensor_text(parameter->tensor).data, parameter->tensor->device ? " on a GPU" : "",
        parameter->gradient_layout == GW_SPARSE ? "sparse" : "dense");
    return text;
}

/* The same as a number, without the cost of formatting it. */
static uint64_t add_to_digest(uint64_t digest, const gwi_parameter *parameter) {
    const gw_tensor *weights = parameter->tensor;
    if (parameter->local)
        return gwi_hash_number(digest, 0);
    const int64_t kind[] = {weights->dtype, weights->dimensions, weights->device != NULL,
                            parameter->gradient_layout};
    digest =
        gwi_hash(gwi_hash(digest, parameter->name, strlen(parameter->name)), kind, sizeof kind);
    for (int i = 0; i < weights->dimensions; i++) {
        const bool has_stride = weights->shape[i] > 1 && weights->elements;
        const int64_t axis[] = {weights->shape[i], has_stride ? weights->strides[i] : 0};
        digest = gwi_hash(digest, axis, sizeof axis);
    }
    return digest;
}

static uint64_t digest_of_first(const gw_parameters *list, int count) {
    return count == 0 ? 0 : count <= list->count ? list->items[count - 1].digest : UINT64_MAX;
}

gw_status gwi_parameters_add(gw_parameters *list, const char *name, gw_tensor *weights,
                             gw_layout gradient_layout, bool local, int32_t *index) {
    GWI_TRY(gwi_name_check(name));
    const size_t length = strlen(name);
    if (gwi_parameters_find(list, name) >= 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the list already has a parameter \"%s\"", name);
    GWI_TRY(check_weights(name, weights, gradient_layout));
    GWI_TRY(check_place(list, name, weights));
    GWI_TRY(gwi_parameters_require_settled(list, "add a parameter"));
    const size_t count = (size_t)list->count;
    GWI_TRY(gwi_block_grow(&list->item_memory, count + 1, sizeof *list->items,
                           count * sizeof *list->items, "a parameter list"));
    list->items = list->item_memory.data;
    named *entry = gwi_allocate(1, sizeof *entry + length + 1, "a parameter's name");
    if (!entry)
        return GW_ERROR_MEMORY;
    *entry = (named){memcpy(entry + 1, name, length + 1), list->count};
    if (!tsearch(entry, &list->by_name, by_name)) {
        free(entry);
        return GWI_FAIL(GW_ERROR_MEMORY, "out of memory for a parameter's name");
    }
    gwi_parameter *added = &list->items[list->count];
    *added = (gwi_parameter){.name = entry->name,
                             .tensor = gwi_retain(weights),
                             .gradient_layout = gradient_layout,
                             .local = local};
    gwi_parameter_set_weights(list, added, weights->data);
    added->digest = add_to_digest(digest_of_first(list, list->count), added);
    if (index)
        *index = list->count;
    list->count++;
    if (weights->device)
        list->device = weights->device;
    return GW_OK;
}

gw_status gwi_parameters_add_sharded(gw_parameters *list, const char *name, gw_sharding *sharding,
                                     int32_t tensor, gw_layout gradient_layout, int32_t *index) {
    GWI_TRY(gwi_sharding_check(sharding, "tensor", tensor, sharding->tensor_count));
    if (sharding->group->context != list->group->context)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the sharding and the list are of different contexts");
    const gwi_sharded_tensor *source = &sharding->tensors[tensor];
    const bool is_table = gwi_is_table(source);
    if (gradient_layout == GW_SPARSE && !is_table &&
        (!sharding->is_single_copy || sharding->replicas))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "parameter \"%.200s\" has sparse gradients, so here it can be sharded only "
                        "by gw_sharding_add_table()",
                        name);
    GWI_SCOPED_RELEASE gw_tensor *view = NULL;
    if (sharding->is_single_copy)
        GWI_TRY(gwi_sharding_weights(sharding, tensor, &view));
    GWI_TRY(gwi_parameters_add(list, name, view ? view : source->form,
                               is_table ? GW_SPARSE : gradient_layout, false, index));
    if (view && !is_table)
        return GW_OK;
    gwi_parameter *added = &list->items[list->count - 1];
    added->table = is_table ? source : NULL;
    if (!view) {
        added->sharding = gwi_retain(sharding);
        added->is_scattered = true;
        added->weights = source->shard;
    }
    added->digest = gwi_hash_number(added->digest, sharding->digest + (uint64_t)tensor);
    gwi_parameter_count_optimizer(added, 1, &source->shards, false);
    return GW_OK;
}

void gwi_parameter_set_weights(const gw_parameters *list, gwi_parameter *parameter, void *weights) {
    if (weights == parameter->weights)
        return;
    gw_sharding *old = parameter->sharding;
    const size_t bytes = gwi_tensor_bytes(parameter->tensor);
    const gwi_sharded_weights *found =
        parameter->tensor->device ? NULL
                                  : gwi_sharded_weights_find(list->group->context, weights, bytes);
    parameter->weights = weights;
    parameter->sharding = found ? gwi_retain(found->sharding) : NULL;
    gwi_release(old);
}

void gwi_parameter_locate_shard(const gwi_parameter *parameter, size_t begin, gwi_update_job *job) {
    job->weights = parameter->weights;
    if (parameter->table) {
        job->order = parameter->table->order;
        job->place = gwi_table_place(parameter->table, parameter->sharding->owners->rank);
    }
    if (parameter->is_scattered)
        return;
    job->has_whole_table = parameter->table != NULL;
    if (!parameter->table)
        job->weights = (char *)job->weights + begin * gwi_dtype_size(parameter->tensor->dtype);
    if (parameter->sharding)
        job->weights = gwi_sharded_weights_writable(&parameter->sharding->single, job->weights);
}

gw_status gwi_parameters_require_unwritten(const gw_parameters *list) {
    for (const gwi_parameter *each = list->items; each < list->items + list->count; each++)
        if (each->sharding && !each->is_scattered &&
            gwi_sharded_weights_are_written(&each->sharding->single, each->weights,
                                            gwi_tensor_bytes(each->tensor)))
            return GWI_FAIL(GW_ERROR_STATE,
                            "parameter \"%s\" is fully sharded, and rank %d has written to it: do "
                            "that inside writing_weights(), or call gw_sharding_commit_writes()",
                            each->name, list->group->context->link.rank);
    return GW_OK;
}

gw_status gwi_parameters_settle(const gw_parameters *list, gw_stream stream) {
    const gw_sharding *settled = NULL;
    for (const gwi_parameter *each = list->items; each < list->items + list->count; each++) {
        if (!each->is_scattered || each->sharding == settled)
            continue;
        settled = each->sharding;
        GWI_TRY(gwi_sharding_settle(each->sharding, stream));
    }
    return GW_OK;
}

/* Of its weights, on this rank. */
static size_t bytes_held(const gwi_parameter *parameter) {
    if (!parameter->is_scattered)
        return gwi_tensor_bytes(parameter->tensor);
    return gwi_length(gwi_shard_of(&parameter->shards, parameter->sharding->owners->rank)) *
           gwi_dtype_size(parameter->tensor->dtype);
}

static int by_address(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)((const gwi_parameter *)left)->weights,
                    b = (uintptr_t)((const gwi_parameter *)right)->weights;
    return (a > b) - (a < b);
}

/* Weights that were added twice would be updated twice, by threads that race. */
static gw_status check_distinct(const gw_parameters *list) {
    GWI_SCOPED_FREE gwi_parameter *sorted =
        gwi_allocate((size_t)list->count, sizeof *sorted, "a parameter list");
    if (!sorted)
        return GW_ERROR_MEMORY;
    size_t count = 0;
    for (int i = 0; i < list->count; i++)
        if (bytes_held(&list->items[i]))
            sorted[count++] = list->items[i];
    qsort(sorted, count, sizeof *sorted, by_address);
    for (size_t i = 1; i < count; i++)
        if ((uintptr_t)sorted[i - 1].weights + bytes_held(&sorted[i - 1]) >
            (uintptr_t)sorted[i].weights)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "parameters \"%s\" and \"%s\" share memory: add tied weights once",
                            sorted[i - 1].name, sorted[i].name);
    return GW_OK;
}

static gw_status digests_differ(gw_group *group, uint64_t digest, bool *differ) {
    const void *all;
    GWI_TRY(gwi_group_gather(group, "parameters_commit", &digest, sizeof digest, &all));
    *differ = gwi_first_to_differ(group, all, sizeof digest, sizeof digest);
    return GW_OK;
}

typedef struct {
    uint64_t digest;
    gwi_text text;
} description;

/* Finds the first parameter on which the ranks differ, by bisecting their running digests. */
static gw_status report_difference(gw_parameters *list) {
    gw_group *group = list->group;
    int same = 0;
    for (int step = 1 << 30; step; step /= 2) {
        /* A list that is too short counts as differing, even from another that is. */
        const bool has_it = same + step <= list->count;
        bool differ;
        GWI_TRY(digests_differ(
            group, has_it ? digest_of_first(list, same + step) : (uint64_t)group->rank, &differ));
        same += differ ? 0 : step;
    }
    const description mine = {digest_of_first(list, same + 1), same < list->count
                                                                   ? describe(&list->items[same])
                                                                   : (gwi_text){"none"}};
    const void *gathered;
    GWI_TRY(gwi_group_gather(group, "parameters_commit", &mine, sizeof mine, &gathered));
    const description *all = gathered;
    const int rank = GWI_FIRST_TO_DIFFER(group, all, digest);
    gwi_text subject = gwi_text_of("parameter %d", same);
    return gwi_refuse_difference(group, subject.data, all->text.data, rank, all[rank].text.data);
}

gw_status gwi_parameters_set_wire_dtype(gw_parameters *list, gw_dtype dtype) {
    if (dtype != GW_FLOAT32 && dtype != GW_BFLOAT16)
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "dtype is no wire_dtype: that is float32, or bfloat16, which has its range");
    if (list->committed)
        return GWI_FAIL(GW_ERROR_STATE, "set wire_dtype before any parameter is committed");
    list->wire_dtype = dtype == GW_FLOAT32 ? 0 : dtype;
    return GW_OK;
}

gw_status gwi_parameters_commit(gw_parameters *list) {
    GWI_TRY(gwi_group_agree(list->group, "parameters_commit", check_distinct(list)));
    bool differ;
    GWI_TRY(digests_differ(
        list->group, digest_of_first(list, list->count) ^ (uint64_t)list->wire_dtype, &differ));
    if (differ) {
        const gwi_text wire = gwi_text_of("%s", list->wire_dtype ? "bfloat16" : "float32");
        GWI_TRY(gwi_group_compare(list->group, "parameters_commit", "wire_dtype", &wire));
        return report_difference(list);
    }
    list->committed = list->count;
    return GW_OK;
}
