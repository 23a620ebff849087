#include "core/tensor/rearrange.h"

/* Inlined for each size, so that an element is one move. */
__attribute__((always_inline)) static inline void walk(const gwi_rearrange_job *given,
                                                       size_t size) {
    const gwi_rearrange_job job = *given; /* which no store can alias */
    size_t indices[GW_MAX_DIMENSIONS], left = job.first, place = gwi_rearranged_offset(&job, 0);
    for (int axis = 0; axis < job.axes; left /= job.extents[axis++])
        indices[axis] = left % job.extents[axis];
    for (char *bytes = job.block, *end = bytes + job.count * size; bytes < end; bytes += size) {
        if (place >= job.begin && place < job.end) {
            char *element = (char *)job.array + (place - job.begin) * size;
            memcpy(job.into_array ? element : bytes, job.into_array ? bytes : element, size);
        }
        int axis = 0;
        for (; axis < job.axes && ++indices[axis] == job.extents[axis]; axis++) {
            place -= (job.extents[axis] - 1) * job.strides[axis];
            indices[axis] = 0;
        }
        place += axis < job.axes ? job.strides[axis] : 0;
    }
}

/* Interleaving keeps a row together, so it is one copy, unless the other side has it in strides. */
static void copy_rows(const gwi_rearrange_job *job) {
    const size_t size = job->element_bytes,
                 width = GWI_MAX(job->block_order.width, job->array_order.width),
                 run = job->strides[0] == 1 && job->extents[0] % width == 0 ? width : 1;
    for (size_t at = 0, length; at < job->count; at += length) {
        length = GWI_MIN(run - (job->first + at) % run, job->count - at);
        const size_t place = gwi_rearranged_offset(job, at), begin = GWI_MAX(place, job->begin),
                     end = GWI_MIN(place + length, job->end);
        if (begin >= end)
            continue;
        char *in_array = (char *)job->array + (begin - job->begin) * size,
             *in_block = (char *)job->block + (at + begin - place) * size;
        memcpy(job->into_array ? in_array : in_block, job->into_array ? in_block : in_array,
               (end - begin) * size);
    }
}

gw_status gwi_rearrange(const gwi_device *device, gwi_stream stream, const gwi_rearrange_job *job) {
    if (!job->count || job->begin == job->end)
        return GW_OK;
    if (device)
        return device->ops->rearrange(stream, job);
    if (job->block_order.ranks || job->array_order.ranks)
        copy_rows(job);
    else if (job->element_bytes == 1)
        walk(job, 1);
    else if (job->element_bytes == 2)
        walk(job, 2);
    else if (job->element_bytes == 4)
        walk(job, 4);
    else
        walk(job, 8);
    return GW_OK;
}

static gw_status pass_through(const gwi_device *device, gwi_stream stream,
                              const gwi_rearrange_job *job, void *on_host) {
    const size_t bytes = job->count * job->element_bytes;
    if (job->into_array)
        GWI_TRY(gwi_device_upload(device, stream, job->block, on_host, bytes));
    GWI_TRY(gwi_rearrange(device, stream, job));
    return job->into_array ? gwi_device_drain(device, stream, gwi_device_deadline(device))
                           : gwi_device_download(device, stream, on_host, job->block, bytes);
}

/* A block's elements may lie all over the array, so the device does the walk. */
gw_status gwi_rearrange_from_host(const gwi_device *device, gwi_stream stream,
                                  const gwi_rearrange_job *job) {
    if (!device || !job->count)
        return gwi_rearrange(NULL, stream, job);
    gwi_rearrange_job staged = *job;
    GWI_TRY(device->ops->allocate(stream, job->count * job->element_bytes, "a block of a tensor",
                                  &staged.block));
    const gw_status status = pass_through(device, stream, &staged, job->block);
    device->ops->free(stream, staged.block);
    return status;
}
