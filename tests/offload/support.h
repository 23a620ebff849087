/* Models on GPU 0, which all ranks of a test share unless it says otherwise. */
#pragma once

#include "tests/gpu/gpu.h"
#include "tests/optimizer/trainer.h"

#include <semaphore.h>

/* A vector, or with a `width` a table, in which every element is `value`. */
gw_tensor *host_constant(gw_dtype dtype, int64_t height, int64_t width, double value);
gw_tensor *gpu_constant(gw_dtype dtype, int64_t height, int64_t width, double value);
void gpu_fill(gw_tensor *tensor, double value);
#define EXPECT_GPU_ALL(tensor, ...) EXPECT_ON_GPU(expect_all, tensor, __VA_ARGS__)
bool gpu_holds_only(gw_tensor *tensor, double value);

/* Committed weights of one value, with no reducer yet. */
test_model gpu_model(gw_group *group, double value, int count, const parameter_plan *plans);
void model_add_reducer(test_model *model, int64_t bucket_bytes);
gw_optimizer_options offloaded_options(void);

/* Holds a stream of the test device still, until it is opened or `seconds` have passed. */
typedef struct {
    sem_t opened;
    double seconds;
    gwi_stream stream;
} test_gate;

void gate_close(test_gate *gate, gwi_stream stream, double seconds);
/* Also waits for the stream. */
void gate_open(test_gate *gate);
/* Queues a copy between dense device tensors. */
void gpu_queue_copy(gwi_stream stream, gw_tensor *target, const gw_tensor *source);
