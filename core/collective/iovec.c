#include "core/collective/iovec.h"

gwi_iovec gwi_iovec_of_shards(const gwi_op *op, int rank) {
    gwi_iovec iovec = {.op = op, .rank = rank, .skipped = -1, .producer = -1};
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++) {
        const size_t elements =
            each->rows ? gwi_length(gwi_operand_rows(each, rank)) * each->shards.granule
                       : gwi_length(gwi_operand_shard(each, rank));
        iovec.left += elements * each->element_bytes;
    }
    return iovec;
}

gwi_iovec gwi_iovec_of_ranks(const gwi_op *op, const int *ranks, int count, int skipped) {
    gwi_iovec iovec = {.op = op,
                       .rank = -1,
                       .ranks = ranks,
                       .skipped = skipped,
                       .producer = -1,
                       .entered = op->count};
    for (int i = 0; i < count; i++)
        if ((ranks ? ranks[i] : i) != skipped)
            iovec.left += gwi_iovec_of_shards(op, ranks ? ranks[i] : i).left;
    return iovec;
}

/* Moves on to the next span, which may be empty. */
static void advance(gwi_iovec *iovec) {
    if (gwi_length(iovec->rows)) {
        const gwi_operand *operand = &iovec->op->operands[iovec->entered - 1];
        iovec->bytes = operand->shards.granule * operand->element_bytes;
        iovec->data = operand->data + (size_t)operand->rows[iovec->rows.begin++] * iovec->bytes;
        return;
    }
    while (iovec->entered == iovec->op->count || iovec->rank == iovec->skipped) {
        iovec->rank = iovec->ranks ? *iovec->ranks++ : iovec->rank + 1;
        iovec->entered = 0;
    }
    const gwi_operand *operand = &iovec->op->operands[iovec->entered++];
    iovec->taken = 0;
    if (operand->rows) {
        iovec->rows = gwi_operand_rows(operand, iovec->rank);
    } else if (operand->shards.elements) {
        iovec->data =
            iovec->is_own && operand->own ? operand->own : gwi_operand_place(operand, iovec->rank);
        iovec->bytes = gwi_operand_shard_bytes(operand, iovec->rank);
    }
}

size_t gwi_iovec_take(gwi_iovec *iovec, size_t most, char **data) {
    while (iovec->op && !iovec->bytes)
        advance(iovec);
    const size_t bytes = GWI_MIN(most, iovec->bytes);
    *data = iovec->data;
    iovec->data = iovec->data ? iovec->data + bytes : NULL;
    iovec->bytes -= bytes;
    iovec->left -= bytes;
    iovec->taken += bytes;
    return bytes;
}

void gwi_iovec_skip(gwi_iovec *iovec, size_t bytes) {
    for (char *data; bytes;)
        bytes -= gwi_iovec_take(iovec, bytes, &data);
}

void gwi_iovec_pack(gwi_iovec *iovec, gwi_frame_copier *copier, char *frame, size_t bytes) {
    const gwi_op *op = iovec->op;
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t length = gwi_iovec_take(iovec, bytes - done, &data);
        if (op && op->produce && iovec->rank == iovec->producer)
            op->produce(op->user, iovec->entered - 1, iovec->taken);
        done += gwi_copy_to_frame(copier, frame + done, data, length);
    }
}

void gwi_iovec_unpack(gwi_iovec *iovec, const char *frame, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t length = gwi_iovec_take(iovec, bytes - done, &data);
        done += data ? gwi_copy(data, frame + done, length) : length; /* a hole takes nothing */
    }
}
