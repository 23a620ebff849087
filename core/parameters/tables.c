/* Which rows of a table a rank owns, and filling them a slice at a time. */
#include "core/parameters/sharding.h"

#include "core/collective/agree.h"
#include "core/collective/collective.h"
#include "core/collective/tensors.h"
#include "core/tensor/rearrange.h"

#include <inttypes.h>

static const char name[] = "sharding_write_rows";

gw_status gwi_sharding_check_table(const gw_sharding *self, int32_t table) {
    GWI_TRY(gwi_sharding_check(self, "table", table, self->tensor_count));
    return gwi_is_table(&self->tensors[table])
               ? GW_OK
               : GWI_FAIL(GW_ERROR_ARGUMENT, "tensor %d of the sharding is no table", table);
}

gw_status gwi_sharding_own_rows(const gw_sharding *self, int32_t number, gw_tensor **ids) {
    GWI_TRY(gwi_sharding_check_table(self, number));
    const gwi_sharded_tensor *table = &self->tensors[number];
    const size_t place = gwi_table_place(table, self->owners->rank),
                 count = table->order.stripes + (place < table->order.extra);
    GWI_TRY(gwi_tensor_create(NULL, GW_DENSE, GW_INT64, 1, &(int64_t){(int64_t)count}, ids));
    for (size_t stripe = 0; stripe < count; stripe++)
        ((int64_t *)(*ids)->data)[stripe] = (int64_t)gwi_row_of_stripe(table->order, place, stripe);
    return GW_OK;
}

gwi_rearrange_job gwi_table_shard_job(const gw_sharding *self, const gwi_sharded_tensor *table,
                                      void *rows) {
    const gwi_interval own = gwi_shard_of(&table->shards, self->owners->rank);
    return (gwi_rearrange_job){.element_bytes = gwi_dtype_size(table->form->dtype),
                               .axes = 1,
                               .extents = {table->form->elements},
                               .strides = {1},
                               .array_order = table->order,
                               .count = table->form->elements,
                               .begin = own.begin,
                               .end = own.end,
                               .block = rows,
                               .array = table->shard,
                               .into_array = true};
}

typedef struct {
    int64_t table, root; /* which all ranks must have alike */
    size_t first, count; /* the root's, in elements */
} slice;

static gw_status describe(const gw_sharding *self, int64_t first, const gw_tensor *values,
                          slice *mine) {
    GWI_TRY(gwi_sharding_check_table(self, (int32_t)mine->table));
    GWI_TRY(gwi_check_root(self->group, (int)mine->root));
    const gw_tensor *form = self->tensors[mine->table].form;
    const gwi_unit *unit = &self->units[self->tensors[mine->table].unit];
    if (unit->is_gathered)
        return GWI_FAIL(GW_ERROR_STATE, "table \"%s\" is gathered: drop it first", unit->name);
    if (self->group->rank != mine->root)
        return GW_OK;
    if (!values)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "values is null on the root");
    GWI_TRY(gwi_tensor_require_contiguous(values, "values"));
    GWI_TRY(gwi_tensor_require_on(values, NULL, "values"));
    if (values->dtype != form->dtype || values->dimensions != 2 ||
        values->shape[1] != form->shape[1] || first < 0 ||
        first > form->shape[0] - values->shape[0])
        return GWI_FAIL(
            GW_ERROR_ARGUMENT, "table \"%s\" is %s, so it cannot take %s from row %" PRId64 " on",
            unit->name, gwi_tensor_text(form).data, gwi_tensor_text(values).data, first);
    mine->first = (size_t)(first * form->shape[1]);
    mine->count = values->elements;
    return GW_OK;
}

static gw_status keep_own_rows(gw_sharding *self, slice wanted, char *values, gw_stream stream) {
    gwi_rearrange_job job = gwi_table_shard_job(self, &self->tensors[wanted.table], values);
    job.first = wanted.first;
    job.count = wanted.count;
    GWI_SCOPED(gwi_block_free) gwi_block received = {0};
    if (self->group->rank != wanted.root) {
        GWI_TRY(gwi_block_reserve(&received, job.count + 1, job.element_bytes, "rows of a table"));
        job.block = received.data;
    }
    const gwi_operand rows = gwi_operand_of(self->group, job.block, job.count, job.element_bytes);
    const gwi_op op = {
        .kind = GWI_BROADCAST, .operands = &rows, .count = 1, .root = (int)wanted.root};
    GWI_TRY(gwi_call_run(self->group, name, &op, GW_STREAM_NONE));
    return gwi_rearrange_from_host(
        self->device, gwi_device_stream(self->device, stream == GW_STREAM_NONE ? 0 : stream), &job);
}

gw_status gwi_sharding_write_rows(gw_sharding *self, int32_t table, int64_t first,
                                  const gw_tensor *values, int root, gw_stream stream) {
    gw_group *group = self->group;
    slice mine = {table, root, 0, 0};
    GWI_TRY(gwi_group_agree(group, name, describe(self, first, values, &mine)));
    const gwi_text text = gwi_text_of("table %d and root %d", table, root);
    GWI_TRY(gwi_group_compare(group, name, "the rows to write", &text));
    char *data = group->rank == root ? values->data : NULL;
    if (self->is_single_copy) {
        const gwi_sharded_tensor *target = &self->tensors[table];
        const size_t size = gwi_dtype_size(target->form->dtype);
        if (data && mine.count) /* `values` may be a view of this very table */
            memmove(self->single.copy.data + target->offset + mine.first * size, data,
                    mine.count * size);
        return gwi_group_agree(group, name, GW_OK);
    }
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &all));
    const gw_status status = keep_own_rows(self, ((const slice *)all)[root], data, stream);
    return status == GW_OK ? GW_OK : gwi_group_fail(group, status);
}
