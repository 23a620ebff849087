/* Merges sparse rows: a stable sort of their indices, then one ordered sum for each run. */
#include "kernels/cuda/elements.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace gwi {
namespace {

/* Each array has an entry for each row, and `starts` one more. */
struct scratch {
    uint64_t *keys, *sorted_keys;
    uint32_t *positions, *sorted_positions, *starts;
    uint32_t *bad_from_end; /* how far from the end the first bad index is, or 0 */
    void *for_cub;
    size_t cub_bytes;
};

__global__ void list_rows(const gwi_merge_job job, const scratch work) {
    GWI_EACH_ITEM (row, job.rows) {
        const uint64_t index = job.indices[row];
        if (index >= job.table_rows)
            atomicMax(work.bad_from_end, uint32_t(job.rows - row));
        work.keys[row] = index < job.table_rows ? index : 0;
        work.positions[row] = uint32_t(row);
    }
}

GWI_ON_DEVICE bool starts_run(const scratch &work, size_t at) {
    return at == 0 || work.sorted_keys[at] != work.sorted_keys[at - 1];
}

/* `positions` is free after the sort. Summed, its flags number the runs from 1. */
__global__ void flag_runs(const scratch work, size_t rows) {
    GWI_EACH_ITEM (at, rows)
        work.positions[at] = starts_run(work, at);
}

__global__ void list_runs(const gwi_merge_job job, const scratch work) {
    GWI_EACH_ITEM (at, job.rows) {
        const uint32_t runs = work.positions[at];
        if (starts_run(work, at)) {
            work.starts[runs - 1] = uint32_t(at);
            job.merged_indices[runs - 1] = int64_t(work.sorted_keys[at]);
        }
        if (at + 1 == job.rows) {
            const uint32_t bad = *work.bad_from_end;
            work.starts[runs] = uint32_t(job.rows);
            *job.outcome = {runs, bad != 0, bad ? job.indices[job.rows - bad] : 0};
        }
    }
}

/* Sums the runs that have fewer than `too_long` rows. */
template <class Input, class Output, int N>
__global__ void sum_runs(const gwi_merge_job job, const scratch work, uint32_t too_long) {
    using real = real_of<Input>;
    const size_t packs = job.width / N, items = size_t(job.outcome->rows) * packs;
    const real scale = real(job.scale);
    GWI_EACH_ITEM (item, items) {
        const size_t run = item / packs;
        const Input *column = static_cast<const Input *>(job.values) + (item - run * packs) * N;
        const uint32_t end = work.starts[run + 1];
        if (end - work.starts[run] >= too_long)
            continue;
        real totals[N] = {};
#pragma unroll 8
        for (uint32_t at = work.starts[run]; at < end; at++) {
            const pack<Input, N> values =
                load_pack<N, Input>(column, work.sorted_positions[at] * job.width);
#pragma unroll
            for (int i = 0; i < N; i++)
                totals[i] += widen(values.item[i]) * scale;
        }
        pack<Output, N> results;
#pragma unroll
        for (int i = 0; i < N; i++)
            results.item[i] = narrow<Output>(totals[i]);
        store_pack(job.merged_values, item * N, results);
    }
}

enum : uint32_t { LONG_RUN = 128, MOST_SHARED_PACKS = 128 };

/*
 * The order of a sum is fixed, so a frequent index is fast only if its loads overlap. Each multiple
 * of LONG_RUN in the sorted rows gets a block of threads for each pack of a row. If it is the first
 * such multiple in a long run, the block sums that run, and loads many rows at a time.
 */
template <class Input, class Output, int N>
__global__ void sum_long_runs(const gwi_merge_job job, const scratch work) {
    using real = real_of<Input>;
    __shared__ real terms[N][STRIDING_THREADS + 1];
    const uint32_t packs = uint32_t(job.width / N), mark = blockIdx.x / packs * LONG_RUN,
                   column = blockIdx.x % packs * N, run = work.positions[mark] - 1,
                   start = work.starts[run], end = work.starts[run + 1];
    if (end - start < LONG_RUN || mark - start >= LONG_RUN)
        return;
    real total = 0;
    for (uint32_t first = start; first < end; first += STRIDING_THREADS) {
        const uint32_t count = end - first < STRIDING_THREADS ? end - first : STRIDING_THREADS;
        if (threadIdx.x < count) {
            const size_t row = work.sorted_positions[first + threadIdx.x];
            const pack<Input, N> values = load_pack<N, Input>(job.values, row * job.width + column);
#pragma unroll
            for (int i = 0; i < N; i++)
                terms[i][threadIdx.x] = widen(values.item[i]) * real(job.scale);
        }
        __syncthreads();
#pragma unroll 16
        for (uint32_t at = 0; at < (threadIdx.x < N ? count : 0); at++)
            total += terms[threadIdx.x][at];
        __syncthreads();
    }
    if (threadIdx.x < N)
        static_cast<Output *>(job.merged_values)[run * job.width + column + threadIdx.x] =
            narrow<Output>(total);
}

/* Wide rows have loads enough to overlap as they are. */
template <class Input, class Output, int N>
gw_status sum_by(gwi_stream stream, const gwi_merge_job &job, const scratch &work) {
    const size_t packs = job.width / N, blocks = divide_up(job.rows, LONG_RUN) * packs;
    const bool shared = job.rows >= LONG_RUN && packs <= MOST_SHARED_PACKS;
    GWI_TRY(launch<sum_long_runs<Input, Output, N>>(stream, shared ? blocks : 0, STRIDING_THREADS,
                                                    job, work));
    return launch<sum_runs<Input, Output, N>>(stream, striding_blocks(job.rows * packs),
                                              STRIDING_THREADS, job, work,
                                              shared ? uint32_t(LONG_RUN) : UINT32_MAX);
}

template <class Input, class Output>
gw_status sum_as(gwi_stream stream, const gwi_merge_job &job, const scratch &work) {
    if constexpr (std::is_same_v<Input, Output> || sizeof(Input) + sizeof(Output) == 6) {
        constexpr int VLEN = vlen_of<Input, Output>;
        const bool packed =
            job.width % VLEN == 0 && is_aligned(job.values) && is_aligned(job.merged_values);
        return packed ? sum_by<Input, Output, VLEN>(stream, job, work)
                      : sum_by<Input, Output, 1>(stream, job, work);
    } else {
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "rows of dtype %d cannot be merged into dtype %d",
                        job.input_dtype, job.output_dtype);
    }
}

/* With no `for_cub`, both only say how much of it they need. */
gw_status sort_rows(gwi_stream stream, const gwi_merge_job &job, const scratch &work,
                    size_t &bytes) {
    const int bits = job.table_rows > 2 ? 64 - __builtin_clzll(job.table_rows - 1) : 1;
    return check(cub::DeviceRadixSort::SortPairs(work.for_cub, bytes, work.keys, work.sorted_keys,
                                                 work.positions, work.sorted_positions,
                                                 int(job.rows), 0, bits, stream_of(stream)),
                 "sort rows");
}

gw_status number_runs(gwi_stream stream, const gwi_merge_job &job, const scratch &work,
                      size_t &bytes) {
    return check(cub::DeviceScan::InclusiveSum(work.for_cub, bytes, work.positions, work.positions,
                                               int(job.rows), stream_of(stream)),
                 "count rows");
}

gw_status merge_with(gwi_stream stream, const gwi_merge_job &job, scratch work) {
    const size_t blocks = striding_blocks(job.rows);
    GWI_TRY(zero(stream, work.bad_from_end, sizeof *work.bad_from_end));
    GWI_TRY(launch<list_rows>(stream, blocks, STRIDING_THREADS, job, work));
    GWI_TRY(sort_rows(stream, job, work, work.cub_bytes));
    GWI_TRY(launch<flag_runs>(stream, blocks, STRIDING_THREADS, work, job.rows));
    GWI_TRY(number_runs(stream, job, work, work.cub_bytes));
    GWI_TRY(launch<list_runs>(stream, blocks, STRIDING_THREADS, job, work));
    return with_real_type(job.input_dtype, [&](auto input) {
        return with_real_type(job.output_dtype, [&](auto output) {
            return sum_as<decltype(input), decltype(output)>(stream, job, work);
        });
    });
}

/* Returns the bytes that the arrays take. */
size_t lay_out(scratch &work, size_t rows, void *memory) {
    size_t used = 0;
    const auto place = [&](auto *&array, size_t bytes) {
        array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(
            reinterpret_cast<uintptr_t>(memory) + used);
        used += divide_up(bytes, 256) * 256;
    };
    place(work.keys, rows * sizeof(uint64_t));
    place(work.sorted_keys, rows * sizeof(uint64_t));
    place(work.positions, rows * sizeof(uint32_t));
    place(work.sorted_positions, rows * sizeof(uint32_t));
    place(work.starts, (rows + 1) * sizeof(uint32_t));
    place(work.bad_from_end, sizeof(uint32_t));
    place(work.for_cub, work.cub_bytes);
    return used;
}

} // namespace

gw_status merge_rows(gwi_stream stream, const gwi_merge_job *job) {
    if (!job->rows)
        return zero(stream, job->outcome, sizeof *job->outcome);
    if (job->rows > INT32_MAX)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "%zu rows are too many to merge: the limit is %d",
                        job->rows, INT32_MAX);
    const device_scope scope(stream.device);
    GWI_TRY(scope.status);
    scratch work = {};
    size_t to_sort = 0, to_number = 0;
    GWI_TRY(sort_rows(stream, *job, work, to_sort));
    GWI_TRY(number_runs(stream, *job, work, to_number));
    work.cub_bytes = to_sort > to_number ? to_sort : to_number;
    void *memory;
    GWI_TRY(allocate(stream, lay_out(work, job->rows, nullptr), "merging rows", &memory));
    lay_out(work, job->rows, memory);
    const gw_status status = merge_with(stream, *job, work);
    release(stream, memory);
    return status;
}

} // namespace gwi
