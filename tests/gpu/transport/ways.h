/* The two ways that device memory travels. Through NCCL, a real GPU takes as many ranks as cards.
 */
#pragma once

#include "tests/gpu/gpu.h"
#include "tests/gpu/nccl/controls.h"
#include "tests/pipe/support.h"

typedef struct {
    test_rank *self;
    gw_group *group; /* of all ranks, and new */
    bool nccl;
    int card;
    gwi_stream stream; /* the caller's */
} test_way;

/* False if the test has to be skipped. Makes the way's card the current one. */
bool way_open(test_rank *self, bool nccl, test_way *way);
/* Runs `body` through the host, with all ranks on one card, and then through NCCL. */
void each_way(test_rank *self, void (*body)(const test_way *way));

/* Null with the real NCCL. */
test_nccl_controls *nccl_controls(void);

/* Takes over a host tensor, and gives a copy that the way's stream has yet to fill. */
gw_tensor *way_take(const test_way *way, gw_tensor *tensor);
