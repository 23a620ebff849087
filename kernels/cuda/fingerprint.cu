/* A hash of device memory, as a sum over its 16-byte packs, so that they may come in any order. */
#include "kernels/cuda/elements.h"

namespace gwi {
namespace {

enum : unsigned { THREADS = 256, WARP = 32, PACKS_PER_THREAD = 32, VLEN = vlen_of<uint16_t> };

/* One to one, and each bit of the result depends on every bit of the value. */
GWI_ON_DEVICE uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

GWI_ON_DEVICE uint64_t hash_pack(const uint16_t *words, size_t count, size_t position) {
    const size_t at = position * VLEN;
    pack<uint16_t, VLEN> value = {};
    if (is_aligned(words) && at + VLEN <= count) {
        value = load_pack<VLEN, uint16_t>(words, at);
    } else {
#pragma unroll
        for (unsigned i = 0; i < VLEN; i++)
            value.item[i] = at + i < count ? words[at + i] : 0;
    }
    uint64_t halves[2];
    memcpy(halves, &value, sizeof halves);
    return scramble(scramble(scramble(position + 1) ^ halves[0]) ^ halves[1]);
}

__global__ void __launch_bounds__(THREADS)
    hash_words(const uint16_t *words, size_t count, unsigned long long *total) {
    unsigned long long sum = 0;
    GWI_EACH_ITEM (position, divide_up(count, VLEN))
        sum += hash_pack(words, count, position);
    for (unsigned distance = WARP / 2; distance; distance /= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
    if (threadIdx.x % WARP == 0)
        atomicAdd(total, sum);
}

} // namespace

gw_status fingerprint(gwi_stream stream, const void *data, size_t bytes, uint64_t *sum) {
    const size_t blocks = striding_blocks(divide_up(bytes, ACCESS_BYTES * PACKS_PER_THREAD));
    return launch<hash_words>(stream, blocks, THREADS, static_cast<const uint16_t *>(data),
                              bytes / 2, reinterpret_cast<unsigned long long *>(sum));
}

} // namespace gwi
