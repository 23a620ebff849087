/* Packs a strided tensor. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

/* Innermost dimension first, with strides in bytes. */
struct walk {
    int dimensions;
    int64_t shape[GW_MAX_DIMENSIONS + 1], strides[GW_MAX_DIMENSIONS + 1];
};

template <class Unit>
__global__ void gather_units(const __grid_constant__ walk path, const char *source, Unit *target,
                             size_t units) {
    GWI_EACH_ITEM (unit, units) {
        int64_t offset = 0;
        size_t rest = unit;
        for (int d = 0; d < path.dimensions; d++) {
            offset += int64_t(rest % path.shape[d]) * path.strides[d];
            rest /= path.shape[d];
        }
        target[unit] = *reinterpret_cast<const Unit *>(source + offset);
    }
}

/* Starts with a run of adjacent bytes, and joins the dimensions that continue each other. */
walk walk_bytes(const gwi_gather_job &job) {
    walk path = {1, {int64_t(job.element_bytes)}, {1}};
    for (int d = job.dimensions - 1; d >= 0; d--) {
        if (job.shape[d] == 1)
            continue;
        const int last = path.dimensions - 1;
        const int64_t stride = job.strides[d] * int64_t(job.element_bytes);
        if (stride == path.shape[last] * path.strides[last]) {
            path.shape[last] *= job.shape[d];
        } else {
            path.shape[path.dimensions] = job.shape[d];
            path.strides[path.dimensions++] = stride;
        }
    }
    return path;
}

} // namespace

gw_status gather(gwi_stream stream, const gwi_gather_job *job) {
    size_t bytes = job->element_bytes;
    for (int d = 0; d < job->dimensions; d++)
        bytes *= job->shape[d];
    if (!bytes)
        return GW_OK;
    walk path = walk_bytes(*job);
    if (path.dimensions == 1)
        return copy(stream, job->target, job->source, bytes);

    /* The widest access that divides the run, both addresses and every stride. */
    uintptr_t all = ACCESS_BYTES | path.shape[0] | reinterpret_cast<uintptr_t>(job->source) |
                    reinterpret_cast<uintptr_t>(job->target);
    for (int d = 1; d < path.dimensions; d++)
        all |= path.strides[d];
    const size_t width = all & -all, units = bytes / width;
    path.shape[0] /= int64_t(width);
    path.strides[0] = int64_t(width);
    const auto start = [&](auto unit) {
        return launch(stream, gather_units<decltype(unit)>, striding_blocks(units),
                      STRIDING_THREADS, path, static_cast<const char *>(job->source),
                      static_cast<decltype(unit) *>(job->target), units);
    };
    return width == ACCESS_BYTES ? start(uint4()) : with_unsigned_type(width, start);
}

} // namespace gwi
