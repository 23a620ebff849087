#include "tests/gpu/transport/ways.h"

#include <dlfcn.h>
#include <stdlib.h>

test_nccl_controls *nccl_controls(void) {
    if (!gpu_controls())
        return NULL;
    return dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), TEST_NCCL_CONTROLS);
}

bool way_open(test_rank *self, bool nccl, test_way *way) {
    if (nccl && !gpu_has_cards(self->ranks))
        return false;
    setenv("GRADWIRE_DEVICE_TRANSPORT", nccl ? "nccl" : "host", 1);
    const int card = nccl ? self->rank : 0;
    *way = (test_way){self, rank_new_group(self), nccl, card, gpu_stream(card)};
    OK(gpu_ops()->select(card));
    return true;
}

static void expect_nothing_left(test_device_counts before, bool nccl) {
    const test_device_counts after = gpu_controls()->counts();
    EXPECT_EQUAL(after.bytes, before.bytes);
    EXPECT_EQUAL(nccl_controls()->opened > 0, nccl);
    EXPECT_EQUAL(nccl_controls()->aborted, nccl_controls()->opened);
}

void each_way(test_rank *self, void (*body)(const test_way *way)) {
    test_way way;
    for (int nccl = 0; nccl < 2 && way_open(self, nccl, &way); nccl++) {
        const test_device_counts before =
            gpu_controls() ? gpu_controls()->counts() : (test_device_counts){0};
        body(&way);
        rank_meet(self);
        RELEASE(way.group);
        if (gpu_controls())
            expect_nothing_left(before, nccl);
    }
}

gw_tensor *way_take(const test_way *way, gw_tensor *tensor) {
    gw_tensor *copy = gpu_copy_of(tensor, way->card), *values = tensor, *target = copy, *indices;
    if (tensor_info(tensor).layout == GW_SPARSE) {
        OK(gw_tensor_get_rows(tensor, &indices, &values));
        RELEASE(indices);
        OK(gw_tensor_get_rows(copy, &indices, &target));
        RELEASE(indices);
    }
    const gw_tensor_info info = tensor_info(target);
    if (info.elements) {
        OK(gpu_ops()->zero(way->stream, info.data,
                           (size_t)info.elements * dtype_bytes(info.dtype)));
        gpu_write_late(way->stream, target, values);
    }
    if (values != tensor)
        RELEASE(values, target);
    RELEASE(tensor);
    return copy;
}
