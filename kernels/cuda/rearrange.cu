/* Moves a block of a tensor between two orders of its elements. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

template <class Element>
__global__ void rearrange_elements(const __grid_constant__ gwi_rearrange_job job) {
    Element *block = static_cast<Element *>(job.block), *array = static_cast<Element *>(job.array);
    GWI_EACH_ITEM (i, job.count) {
        const size_t place = gwi_rearranged_offset(&job, i);
        if (place < job.begin || place >= job.end)
            continue;
        if (job.into_array)
            array[place - job.begin] = block[i];
        else
            block[i] = array[place - job.begin];
    }
}

} // namespace

gw_status rearrange(gwi_stream stream, const gwi_rearrange_job *job) {
    return with_unsigned_type(job->element_bytes, [&](auto element) {
        return launch<rearrange_elements<decltype(element)>>(stream, striding_blocks(job->count),
                                                             STRIDING_THREADS, *job);
    });
}

} // namespace gwi
