/* Making a look-up, and checking its arguments. */
#include "core/table/lookup.h"

#include <inttypes.h>

/* A plan numbers its slots in 31 bits. */
enum { MOST_IDS = INT32_MAX - 1 };

void gwi_lookup_end(gw_lookup *self) {
    gwi_release((void *)self->given.ids);
    gwi_release((void *)self->given.offsets);
    gwi_release((void *)self->given.weights);
    gwi_release(self->output);
    self->given = (gwi_id_tensors){.bags = self->given.bags};
    self->output = NULL;
}

static void destroy(gwi_object *object) {
    gw_lookup *self = (gw_lookup *)object;
    gwi_lookup_end(self);
    gwi_arena_free(&self->arena);
    gwi_release(self->winners);
    gwi_release(self->fetched);
    gwi_release(self->sharding);
    free(self);
}

const gwi_kind gwi_lookup_kind = {"look-up", destroy};

static gw_status check_options(const gw_lookup *self, gwi_id_tensors given) {
    const gw_lookup_options *options = &self->options;
    const int64_t rows = self->table->form->shape[0];
    if (options->pooling < GW_POOL_NONE || options->pooling > GW_POOL_MAX)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "pooling %d does not exist", options->pooling);
    if (options->padding_index < -1 || options->padding_index >= rows)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "padding_index is %" PRId64 ", but there are %" PRId64 " rows",
                        options->padding_index, rows);
    if (!(options->max_norm >= 0) || (options->max_norm > 0 && !(options->norm_type > 0)))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "max_norm is %g and norm_type %g, but both must be positive",
                        options->max_norm, options->norm_type);
    if (given.offsets && options->pooling == GW_POOL_NONE)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "there are offsets, but no pooling");
    if (given.weights && options->pooling != GW_POOL_SUM)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "sample weights need bags that are summed");
    if (options->trains_sample_weights && !given.weights)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "trains_sample_weights is set, but there are none");
    return GW_OK;
}

static gw_status check_input(const gw_lookup *self, const gw_tensor *tensor, const char *name) {
    GWI_TRY(gwi_tensor_require_contiguous(tensor, name));
    if (tensor->elements > MOST_IDS)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "%s are %s, but the limit is %d", name,
                        gwi_tensor_text(tensor).data, MOST_IDS);
    return tensor->device ? gwi_tensor_require_on(tensor, self->sharding->device, name) : GW_OK;
}

static gw_status check_integers(const gw_lookup *self, const gw_tensor *tensor, const char *name) {
    if (tensor->dtype == GW_INT32 || tensor->dtype == GW_INT64)
        return check_input(self, tensor, name);
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s are %s, but must be int32 or int64", name,
                    gwi_tensor_text(tensor).data);
}

static gw_status count_bags(const gw_lookup *self, gwi_id_tensors *given) {
    const gw_tensor *ids = given->ids, *offsets = given->offsets;
    if (offsets) {
        GWI_TRY(check_integers(self, offsets, "offsets"));
        const size_t last = self->options.include_last_offset != 0;
        if (offsets->dimensions != 1 || offsets->elements < last)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "offsets are %s, but need one dimension%s",
                            gwi_tensor_text(offsets).data, last ? " and a last element" : "");
        given->bags = offsets->elements - last;
        return GW_OK;
    }
    given->bags = 1;
    for (int i = 0; i < ids->dimensions - (self->options.pooling != GW_POOL_NONE); i++)
        if (__builtin_mul_overflow(given->bags, ids->shape[i], &given->bags) ||
            given->bags > MOST_IDS)
            return GWI_FAIL(GW_ERROR_UNSUPPORTED, "ids are %s, but the limit is %d bags",
                            gwi_tensor_text(ids).data, MOST_IDS);
    return GW_OK;
}

/* For an output, or its gradient. */
static gw_status check_rows(const gw_lookup *self, size_t bags, const gw_tensor *rows,
                            const char *name) {
    const gw_tensor *form = self->table->form;
    GWI_TRY(gwi_tensor_require_contiguous(rows, name));
    GWI_TRY(gwi_tensor_require_on(rows, self->sharding->device, name));
    if (rows->dtype == form->dtype && rows->dimensions &&
        rows->shape[rows->dimensions - 1] == form->shape[1] &&
        rows->elements / (size_t)form->shape[1] == bags)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %s, but must be %zu rows of %" PRId64 " %s", name,
                    gwi_tensor_text(rows).data, bags, form->shape[1], gwi_dtype_name(form->dtype));
}

static gw_status check(const gw_lookup *self, gwi_id_tensors *given, const gw_tensor *output) {
    const gw_tensor *weights = given->weights;
    GWI_TRY(check_options(self, *given));
    GWI_TRY(check_integers(self, given->ids, "ids"));
    GWI_TRY(count_bags(self, given));
    GWI_TRY(check_rows(self, given->bags, output, "output"));
    GWI_TRY(gwi_tensor_require_writable(output, "output"));
    if (!weights)
        return GW_OK;
    if (weights->dtype != output->dtype || !gwi_tensor_same_shape(weights, given->ids))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "sample weights are %s, but must be %s, with the shape of the ids, %s",
                        gwi_tensor_text(weights).data, gwi_dtype_name(output->dtype),
                        gwi_tensor_text(given->ids).data);
    return check_input(self, weights, "sample weights");
}

static gw_status blame(const gw_lookup *self, gw_status status) {
    return status == GW_OK ? GW_OK
                           : GWI_FAIL(status, "a look-up in table \"%s\": %s",
                                      gwi_lookup_name(self), gwi_error_message());
}

gw_status gwi_lookup_create(gw_sharding *sharding, int32_t table, gwi_id_tensors given,
                            gw_tensor *output, const gw_lookup_options *options,
                            gw_lookup **lookup) {
    GWI_TRY(gwi_sharding_check_table(sharding, table));
    gw_lookup *made = gwi_object_create(&gwi_lookup_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->sharding = gwi_retain(sharding);
    made->table = &sharding->tensors[table];
    made->options = *options;
    const gw_status status = blame(made, check(made, &given, output));
    made->given =
        (gwi_id_tensors){given.bags, gwi_retain((void *)given.ids),
                         gwi_retain((void *)given.offsets), gwi_retain((void *)given.weights)};
    made->output = gwi_retain(output);
    made->id_count = given.ids->elements;
    made->ids.averages = options->pooling == GW_POOL_MEAN;
    made->ids.padding = options->padding_index;
    return GWI_KEEP_IF_OK(status, made, lookup);
}

gw_status gwi_lookup_check_gradient(const gw_lookup *self, const gw_tensor *gradient) {
    return blame(self, self->output
                           ? GWI_FAIL(GW_ERROR_STATE, "it has not run: call gw_sharding_look_up()")
                           : check_rows(self, self->given.bags, gradient, "the output's gradient"));
}
