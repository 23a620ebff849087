/* Checking calls and grouping them. */
#include "tests/gpu/nccl/double.h"

#include <stdlib.h>

static _Thread_local int depth;
static _Thread_local kernel *gathered;

size_t type_bytes(int type) {
    static const size_t bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return type >= 0 && type <= GWI_NCCL_BFLOAT16 ? bytes[type] : 0;
}

gwi_nccl_result ncclGroupStart(void) {
    depth++;
    return GWI_NCCL_SUCCESS;
}

gwi_nccl_result ncclGroupEnd(void) {
    if (depth == 0)
        return refuse(GWI_NCCL_INVALID_USAGE, "not in a group");
    kernel *work = gathered;
    if (--depth || !work)
        return GWI_NCCL_SUCCESS;
    gathered = NULL;
    communicator *self = work->owner;
    if (!is_non_blocking())
        return launch(work);
    self->held_back = work;
    self->state = GWI_NCCL_IN_PROGRESS;
    return GWI_NCCL_IN_PROGRESS;
}

static bool is_on_card(const communicator *self, const void *address, size_t bytes, size_t unit) {
    return !bytes || ((uintptr_t)address % unit == 0 &&
                      device_controls()->owner(address, bytes) == self->card);
}

static gwi_nccl_result check(const communicator *self, const call *next) {
    const signature what = next->what;
    const size_t unit = type_bytes(what.type), part = what.count * unit,
                 whole = part * (size_t)self->ranks, own = part * (size_t)self->rank;
    if (self->state != GWI_NCCL_SUCCESS)
        return self->state == GWI_NCCL_IN_PROGRESS
                   ? refuse(GWI_NCCL_INVALID_ARGUMENT, "the last operation is in progress")
                   : self->state;
    if (!unit)
        return refuse(GWI_NCCL_INVALID_ARGUMENT, "no such type");
    if (next->peer < 0 || next->peer >= self->ranks || what.root < 0 || what.root >= self->ranks)
        return refuse(GWI_NCCL_INVALID_ARGUMENT, "no such rank");
    const size_t in = what.kind == RECEIVE ? 0 : what.kind == REDUCE_SCATTER ? whole : part;
    const size_t out = what.kind == SEND ? 0 : what.kind == ALL_GATHER ? whole : part;
    if (!is_on_card(self, next->input, in, unit) || !is_on_card(self, next->output, out, unit))
        return refuse(GWI_NCCL_INVALID_ARGUMENT, "the memory is not the communicator's card's");
    const uintptr_t input = (uintptr_t)next->input, output = (uintptr_t)next->output;
    const bool in_place = input + (in > out ? own : 0) == output + (out > in ? own : 0);
    if (in && out && input < output + out && output < input + in && !in_place)
        misuse("buffers overlap without being in place");
    if (current_card() != self->card)
        return refuse(GWI_NCCL_INVALID_USAGE, "another card is current");
    return GWI_NCCL_SUCCESS;
}

static gwi_nccl_result add(communicator *self, gwi_nccl_stream stream, call next) {
    enter(self);
    const gwi_nccl_result result = leave(self, check(self, &next));
    if (result != GWI_NCCL_SUCCESS)
        return result;
    ncclGroupStart();
    if (!gathered) {
        gathered = malloc(sizeof *gathered);
        *gathered = (kernel){.owner = self, .stream = stream};
    } else if (gathered->owner != self || gathered->stream != stream ||
               (next.what.kind < SEND) != (gathered->calls[0].what.kind < SEND)) {
        misuse("the double groups only calls of one sort, communicator and stream");
    }
    gathered->calls = realloc(gathered->calls, (size_t)(gathered->count + 1) * sizeof next);
    gathered->calls[gathered->count++] = next;
    return ncclGroupEnd();
}

gwi_nccl_result ncclAllReduce(const void *input, void *output, size_t count, gwi_nccl_type type,
                              gwi_nccl_operator reduction, gwi_nccl_handle handle,
                              gwi_nccl_stream stream) {
    return add(handle, stream, (call){{count, ALL_REDUCE, type, reduction, 0}, input, output, 0});
}

gwi_nccl_result ncclReduceScatter(const void *input, void *output, size_t count, gwi_nccl_type type,
                                  gwi_nccl_operator reduction, gwi_nccl_handle handle,
                                  gwi_nccl_stream stream) {
    return add(handle, stream,
               (call){{count, REDUCE_SCATTER, type, reduction, 0}, input, output, 0});
}

gwi_nccl_result ncclAllGather(const void *input, void *output, size_t count, gwi_nccl_type type,
                              gwi_nccl_handle handle, gwi_nccl_stream stream) {
    return add(handle, stream, (call){{count, ALL_GATHER, type, 0, 0}, input, output, 0});
}

gwi_nccl_result ncclBroadcast(const void *input, void *output, size_t count, gwi_nccl_type type,
                              int root, gwi_nccl_handle handle, gwi_nccl_stream stream) {
    return add(handle, stream, (call){{count, BROADCAST, type, 0, root}, input, output, 0});
}

gwi_nccl_result ncclSend(const void *input, size_t count, gwi_nccl_type type, int peer,
                         gwi_nccl_handle handle, gwi_nccl_stream stream) {
    return add(handle, stream, (call){{count, SEND, type, 0, 0}, input, NULL, peer});
}

gwi_nccl_result ncclRecv(void *output, size_t count, gwi_nccl_type type, int peer,
                         gwi_nccl_handle handle, gwi_nccl_stream stream) {
    return add(handle, stream, (call){{count, RECEIVE, type, 0, 0}, NULL, output, peer});
}
