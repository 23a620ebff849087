/* Packs a strided tensor. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

/* Innermost dimension first, with strides in bytes. */
struct byte_layout {
    int dimensions;
    int64_t shape[GW_MAX_DIMENSIONS + 1], strides[GW_MAX_DIMENSIONS + 1];
};

template <class Unit>
__global__ void gather_units(const __grid_constant__ byte_layout layout, const char *source,
                             Unit *target, size_t units) {
    GWI_EACH_ITEM (unit, units) {
        int64_t offset = 0;
        size_t rest = unit;
        for (int d = 0; d < layout.dimensions; d++) {
            offset += int64_t(rest % layout.shape[d]) * layout.strides[d];
            rest /= layout.shape[d];
        }
        target[unit] = *reinterpret_cast<const Unit *>(source + offset);
    }
}

/* Starts with a run of adjacent bytes, and joins the dimensions that continue each other. */
byte_layout layout_of(const gwi_gather_job &job) {
    byte_layout layout = {1, {int64_t(job.element_bytes)}, {1}};
    for (int d = job.dimensions - 1; d >= 0; d--) {
        if (job.shape[d] == 1)
            continue;
        const int last = layout.dimensions - 1;
        const int64_t stride = job.strides[d] * int64_t(job.element_bytes);
        if (stride == layout.shape[last] * layout.strides[last]) {
            layout.shape[last] *= job.shape[d];
        } else {
            layout.shape[layout.dimensions] = job.shape[d];
            layout.strides[layout.dimensions++] = stride;
        }
    }
    return layout;
}

} // namespace

gw_status gather(gwi_stream stream, const gwi_gather_job *job) {
    size_t bytes = job->element_bytes;
    for (int d = 0; d < job->dimensions; d++)
        bytes *= job->shape[d];
    if (!bytes)
        return GW_OK;
    byte_layout layout = layout_of(*job);
    if (layout.dimensions == 1)
        return copy(stream, job->target, job->source, bytes);

    /* The widest access that divides the run, both addresses and every stride. */
    uintptr_t all = ACCESS_BYTES | layout.shape[0] | reinterpret_cast<uintptr_t>(job->source) |
                    reinterpret_cast<uintptr_t>(job->target);
    for (int d = 1; d < layout.dimensions; d++)
        all |= layout.strides[d];
    const size_t width = all & -all, units = bytes / width;
    layout.shape[0] /= int64_t(width);
    layout.strides[0] = int64_t(width);
    const auto start = [&](auto unit) {
        return launch<gather_units<decltype(unit)>>(
            stream, striding_blocks(units), STRIDING_THREADS, layout,
            static_cast<const char *>(job->source), static_cast<decltype(unit) *>(job->target),
            units);
    };
    return width == ACCESS_BYTES ? start(uint4()) : with_unsigned_type(width, start);
}

} // namespace gwi
