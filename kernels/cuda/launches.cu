/* The end of a launch of NCCL's. Streams that wait for it run on even after an abort. */
#include "kernels/cuda/module.h"

namespace gwi {
namespace {

enum : size_t { MOST_OUTPUTS = 240, BLOCKS = 8 };

struct output_table {
    gwi_output outputs[MOST_OUTPUTS];
    size_t count;
};

__global__ void poison_or_count(gwi_launch_mark launch, const __grid_constant__ output_table table,
                                bool is_last) {
    __shared__ bool spoilt;
    if (threadIdx.x == 0)
        spoilt = is_spoilt(launch);
    __syncthreads();
    for (size_t i = 0; spoilt && i < table.count; i++)
        GWI_EACH_ITEM (at, table.outputs[i].bytes)
            table.outputs[i].data[at] = char(0xff);
    if (is_last && blockIdx.x == 0 && threadIdx.x == 0)
        *static_cast<volatile uint64_t *>(&launch.progress->finished) = launch.number;
}

} // namespace

gw_status end_launch(gwi_stream stream, gwi_launch_mark mark, const gwi_output *outputs,
                     size_t count) {
    size_t next = 0;
    do {
        output_table table = {};
        while (next < count && table.count < MOST_OUTPUTS)
            table.outputs[table.count++] = outputs[next++];
        GWI_TRY(
            launch<poison_or_count>(stream, BLOCKS, STRIDING_THREADS, mark, table, next == count));
    } while (next < count);
    return GW_OK;
}

} // namespace gwi
