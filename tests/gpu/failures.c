/* A GPU that is missing, stuck or broken. */
#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static gw_status create(gw_tensor **tensor) {
    return gw_tensor_create_on(GW_DEVICE_CUDA, 0, GW_DENSE, GW_FLOAT32, INTS(2), tensor);
}

static void expect_missing(const char *cause) {
    gw_tensor *tensor = NULL;
    FAILS(create(&tensor), GW_ERROR_UNAVAILABLE, cause);
    gw_backend_info backend = {.size = sizeof backend, .name = ""};
    for (int index = 0; strcmp(backend.name, "cuda") != 0; index++)
        OK(gw_backend_describe(index, &backend));
    EXPECT_THAT(!backend.available && strstr(backend.detail, cause), "%s", backend.detail);
    tensor = vector_of(GW_FLOAT32, VALUES(1));
    EXPECT_DENSE(tensor, VALUES(1));
    RELEASE(tensor);
}

TEST(a_module_that_is_missing_is_named) {
    setenv("GRADWIRE_CUDA_MODULE", "/nowhere/module.so", 1);
    expect_missing("/nowhere/module.so");
}

TEST(another_library_is_not_taken_for_the_module) {
    setenv("GRADWIRE_CUDA_MODULE", "libm.so.6", 1);
    expect_missing("libm.so.6 is not the CUDA module");
}

TEST(a_driver_with_no_card_is_named) {
    setenv("TEST_DEVICE_CARDS", "0", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    expect_missing("shows no GPU");
}

TEST(a_forked_child_is_told_why_it_has_no_gpu) {
    gw_tensor *tensor, *other;
    OK(create(&tensor));
    const pid_t child = fork();
    if (child == 0)
        _exit(create(&other) == GW_ERROR_STATE && strstr(gw_last_error(), "forked") ? 0 : 1);
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    RELEASE(tensor);
}

static void await_byte(void *pipe_ends) {
    char byte;
    EXPECT(read(((int *)pipe_ends)[0], &byte, 1) == 1);
}

TEST(a_stuck_stream_ends_a_copy_at_the_deadline_and_spoils_no_other) {
    if (!gpu_is_simulated("hold a stream"))
        return;
    setenv("GRADWIRE_TIMEOUT", "1", 1);
    const gwi_stream stream = gpu_stream(0);
    int gate[2];
    gw_tensor *values = vector_of(GW_FLOAT32, VALUES(1, 2)), *held;
    OK(create(&held));
    EXPECT(pipe(gate) == 0 && gpu_controls()->enqueue(0, stream.handle, await_byte, gate));
    FAILS(gw_tensor_copy(values, held, stream.handle), GW_ERROR_TIMEOUT, "GPU 0", "1 s");
    gw_tensor *other = gpu_take(vector_of(GW_FLOAT32, VALUES(3, 4)), 0);
    EXPECT(write(gate[1], "", 1) == 1);
    gpu_finish(stream);
    EXPECT_GPU_DENSE(held, VALUES(1, 2));
    EXPECT_GPU_DENSE(other, VALUES(3, 4));
    RELEASE(values, held, other);
}

static int32_t interrupt_at_once(void *calls) {
    return ++*(int *)calls;
}

TEST(an_interrupt_ends_a_copy_only_if_the_device_writes_none_of_the_callers_memory) {
    if (!gpu_is_simulated("hold a stream"))
        return;
    const gwi_stream stream = gpu_stream(0);
    gw_tensor *values = vector_of(GW_FLOAT32, VALUES(1, 2)), *held;
    int gate[2], calls = 0;
    OK(create(&held));
    OK(gw_set_interrupt(interrupt_at_once, &calls));
    gpu_delay(stream, 0.2);
    OK(gw_tensor_copy(values, held, stream.handle));
    EXPECT_EQUAL(calls, 0);
    EXPECT(pipe(gate) == 0 && gpu_controls()->enqueue(0, stream.handle, await_byte, gate));
    FAILS(gw_tensor_copy(held, values, stream.handle), GW_ERROR_ABORTED, "interrupted");
    OK(gw_set_interrupt(NULL, NULL));
    EXPECT(write(gate[1], "", 1) == 1);
    gpu_finish(stream);
    EXPECT_GPU_DENSE(held, VALUES(1, 2));
    RELEASE(values, held);
}

TEST(a_fault_of_the_device_is_reported) {
    if (!gpu_is_simulated("break down"))
        return;
    gw_tensor *tensor, *host = tensor_zeros(GW_FLOAT32, INTS(2));
    OK(create(&tensor));
    gpu_controls()->break_down();
    FAILS(gw_tensor_copy(tensor, host, 0), GW_ERROR_SYSTEM, "CUDA", "launch failure");
    RELEASE(tensor, host);
}
