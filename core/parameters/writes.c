/* Making one rank's writes to fully sharded weights count, once. */
#include "core/parameters/parameters.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/collective/collective.h"
#include "core/collective/tensors.h"
#include "core/tensor/rearrange.h"

#include <inttypes.h>

static const char name[] = "sharding_commit_writes";

typedef struct {
    gw_sharding *sharding;
    int32_t count;
    const int32_t *tensors;
    gwi_operand *operands;
    int root;
} commit;

static gw_status check(const commit *self, uint64_t *digest) {
    GWI_TRY(self->root == -1 ? GW_OK : gwi_check_root(self->sharding->group, self->root));
    if (!self->operands)
        return GW_ERROR_MEMORY;
    for (int32_t at = 0; at < self->count; at++) {
        const int32_t tensor = gwi_index_at(self->tensors, at);
        GWI_TRY(gwi_sharding_operand(self->sharding, tensor, &self->operands[at]));
        *digest = gwi_hash_number(*digest, (uint64_t)tensor);
    }
    return GW_OK;
}

/* Lets go of what this rank has written. In a single copy, the root's writes go to its host. */
static gw_status flush(const commit *self) {
    gw_sharding *sharding = self->sharding;
    for (int32_t at = 0; at < self->count; at++) {
        const gwi_operand *each = &self->operands[at];
        if (sharding->is_single_copy)
            GWI_TRY(gwi_sharded_weights_flush(&sharding->single, each->data,
                                              gwi_operand_bytes(each),
                                              sharding->group->rank == self->root));
        else
            gwi_sharding_spoil(sharding, sharding->tensors[gwi_index_at(self->tensors, at)].unit);
    }
    return GW_OK;
}

/* The root fills its host's copy. Then each of that host's ranks sends a shard to the others. */
static gw_status commit_single_copy(const commit *self) {
    const gw_sharding *sharding = self->sharding;
    GWI_TRY(gwi_group_agree(sharding->group, name, flush(self)));
    if (!sharding->replicas)
        return GW_OK;
    const int rank = sharding->owners->rank;
    for (gwi_operand *each = self->operands; each < self->operands + self->count; each++)
        *each = gwi_operand_of(
            sharding->replicas,
            gwi_sharded_weights_writable(&sharding->single, gwi_operand_place(each, rank)),
            gwi_operand_shard_bytes(each, rank), 1);
    const gwi_op op = {.kind = GWI_BROADCAST,
                       .operands = self->operands,
                       .count = (size_t)self->count,
                       .root = self->root / sharding->owners->size};
    GWI_TRY(gwi_call_run(sharding->replicas, name, &op, GW_STREAM_NONE));
    return gwi_group_agree(sharding->group, name, GW_OK);
}

static gw_status keep_shards(const commit *self, gwi_stream stream) {
    const gwi_device *device = self->sharding->device;
    const int rank = self->sharding->owners->rank;
    for (int32_t at = 0; at < self->count; at++) {
        const gwi_operand *each = &self->operands[at];
        const gwi_sharded_tensor *tensor =
            &self->sharding->tensors[gwi_index_at(self->tensors, at)];
        const size_t bytes = gwi_operand_shard_bytes(each, rank);
        if (gwi_is_table(tensor)) {
            const gwi_rearrange_job job = gwi_table_shard_job(self->sharding, tensor, each->data);
            GWI_TRY(gwi_rearrange(device, stream, &job));
        } else if (!device)
            gwi_copy(each->own, gwi_operand_place(each, rank), bytes);
        else if (bytes)
            GWI_TRY(device->ops->copy(stream, each->own, gwi_operand_place(each, rank), bytes));
    }
    return gwi_device_drain(device, stream, gwi_group_deadline(self->sharding->group));
}

static gw_status commit_scattered(const commit *self, gw_stream stream) {
    gw_sharding *sharding = self->sharding;
    GWI_TRY(flush(self));
    const gwi_op op = {.kind = GWI_BROADCAST,
                       .device = sharding->device,
                       .operands = self->operands,
                       .count = (size_t)self->count,
                       .root = self->root};
    GWI_TRY(gwi_call_run(sharding->group, name, &op, stream));
    const gw_status status = keep_shards(self, gwi_device_stream(sharding->device, stream));
    return status == GW_OK ? GW_OK : gwi_group_fail(sharding->group, status);
}

gw_status gwi_sharding_commit_writes(gw_sharding *self, int32_t count, const int32_t *tensors,
                                     int root, gw_stream stream) {
    if (count < 0 || count > self->tensor_count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "count is %d, but the sharding has %d tensors", count,
                        self->tensor_count);
    GWI_SCOPED_FREE gwi_operand *operands = gwi_allocate((size_t)count, sizeof *operands, name);
    const commit wanted = {self, count, tensors, operands, root};
    uint64_t digest = self->digest;
    const gw_status status = check(&wanted, &digest);
    if (root == -1)
        return status == GW_OK ? flush(&wanted) : status;
    GWI_TRY(gwi_group_agree(self->group, name, status));
    const gwi_text mine =
        gwi_text_of("root %d and %d tensors (digest %" PRIx64 ")", root, count, digest);
    GWI_TRY(gwi_group_compare(self->group, name, "the writes to commit", &mine));
    if (!count)
        return GW_OK;
    return self->is_single_copy ? commit_single_copy(&wanted) : commit_scattered(&wanted, stream);
}
