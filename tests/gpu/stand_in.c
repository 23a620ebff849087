/* The test device catches what it claims to. Each mistake is made in a process of its own. */
#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77 };

static void expect_signal(void (*mistake)(gwi_stream stream, char *memory), int wanted) {
    const pid_t child = fork();
    if (child == 0) {
        if (!gpu_is_simulated("catch this mistake"))
            _exit(SKIPPED);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        close(STDERR_FILENO);
        (void)signal(SIGSEGV, SIG_DFL);
        const gwi_stream stream = gpu_stream(0);
        void *memory;
        OK(gpu_ops()->allocate(stream, 100, "a mistake", &memory));
        mistake(stream, memory);
        gpu_finish(stream);
        _exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != SKIPPED)
        EXPECT_THAT(WIFSIGNALED(status) && WTERMSIG(status) == wanted, "status %#x", status);
}

static void write_zeros(gwi_stream stream, void *target, size_t bytes) {
    const gwi_transfer_span span = {NULL, target, bytes};
    OK(gpu_ops()->convert(stream, &(gwi_convert_job){GW_UINT8, GW_UINT8, 1, false, 1, &span}));
}

static void read_on_host(gwi_stream stream, char *memory) {
    write_zeros(stream, memory, 100);
    gpu_finish(stream);
    (void)*(volatile char *)memory;
}

static void overrun(gwi_stream stream, char *memory) {
    write_zeros(stream, memory, 101);
    gpu_ops()->free(stream, memory);
}

static void copy_after_free(gwi_stream stream, char *memory) {
    gpu_ops()->free(stream, memory);
    OK(gpu_ops()->copy(stream, memory, memory + 50, 50));
}

static void copy_pageable(gwi_stream stream, char *memory) {
    static char pageable[100];
    OK(gpu_ops()->copy(stream, memory, pageable, sizeof pageable));
}

static void launch_on_pageable(gwi_stream stream, char *memory) {
    (void)memory;
    write_zeros(stream, malloc(100), 100);
}

TEST(host_code_cannot_touch_device_memory) {
    expect_signal(read_on_host, SIGSEGV);
    setenv("TEST_DEVICE_KEYS", "0", 1);
    expect_signal(read_on_host, SIGSEGV);
}

TEST(misused_memory_ends_the_process) {
    expect_signal(overrun, SIGABRT);
    expect_signal(copy_after_free, SIGABRT);
    expect_signal(copy_pageable, SIGABRT);
    expect_signal(launch_on_pageable, SIGABRT);
}

TEST(an_event_holds_a_stream_back_unless_its_wait_is_dropped) {
    if (!gpu_is_simulated("drop a wait"))
        return;
    const gwi_device_ops *ops = gpu_ops();
    const gwi_stream slow = gpu_stream(0), fast = gpu_stream(0);
    gwi_event *event;
    OK(ops->event_create(0, &event));
    for (int dropped = 0; dropped < 2; dropped++) {
        gpu_delay(slow, dropped ? 60 : 0.02);
        OK(ops->record(slow, event));
        gpu_controls()->drop_wait(dropped);
        OK(ops->wait(fast, event));
        gpu_finish(fast);
        RETURNS(ops->query(event), dropped ? GW_PENDING : GW_OK);
    }
    ops->event_destroy(event);
}
