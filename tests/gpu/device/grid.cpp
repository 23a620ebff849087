/*
 * Runs a kernel's threads. One that waits for others keeps its stack, and the next starts on a new
 * one. Blocks and threads run forwards or backwards at random, which shows up a missing barrier.
 */
#include "tests/gpu/device/simulator.h"

#include <malloc.h>
#include <memory>
#include <set>
#include <sys/mman.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

using namespace simulator;

namespace {

enum : unsigned { MOST_THREADS = 1024, STACK_BYTES = 128 << 10 };

struct fiber {
    void *resume[5];
    bool exists;
    unsigned thread;
    bool waits_for_block;
    unsigned waits_for_lanes;
    unsigned from;
    uint64_t given, taken;
};

/* One grid runs at a time, since __shared__ is static. */
std::mutex running;
fiber scheduler, fibers[MOST_THREADS], *active;
fiber *of_thread[MOST_THREADS]; /* null unless the thread has started and not ended */
task *kernel;
unsigned started, unfinished, at_barrier;
bool backwards;

[[gnu::noinline]] void jump(fiber *to) {
    __builtin_longjmp(to->resume, 1);
}

/* swapcontext() would make a system call each time. */
[[gnu::noinline]] void switch_to(fiber *to) {
    if (__builtin_setjmp(active->resume) == 0)
        jump(active = to);
}

void run_threads() {
    for (fiber *const self = active;; switch_to(&scheduler))
        while (started < blockDim.x) {
            threadIdx.x = self->thread = backwards ? blockDim.x - ++started : started++;
            of_thread[self->thread] = self;
            kernel->run();
            of_thread[self->thread] = nullptr;
            unfinished--;
        }
}

[[gnu::noinline]] void enter_new(fiber *to) {
    char *stack = const_cast<char *>(kernel_stacks.start) + (to - fibers) * 2 * STACK_BYTES;
    ucontext_t context;
    if (mprotect(stack, STACK_BYTES, PROT_READ | PROT_WRITE) || getcontext(&context))
        misuse("cannot make a stack");
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, run_threads, 0);
    to->exists = true;
    active = to;
    setcontext(&context);
}

[[gnu::noinline]] void enter(fiber *to) {
    threadIdx.x = to->thread;
    if (to->exists)
        switch_to(to);
    else if (__builtin_setjmp(scheduler.resume) == 0)
        enter_new(to);
}

void run_block() {
    started = at_barrier = 0;
    unfinished = blockDim.x;
    backwards = next_random() % 2;
    unsigned used = 0;
    while (started < blockDim.x)
        enter(&fibers[used++]);
    while (unfinished) {
        const bool all_met = at_barrier == unfinished;
        if (all_met)
            at_barrier = 0;
        bool moved = false;
        for (fiber *each = fibers; each < fibers + used; each++) {
            each->waits_for_block &= !all_met;
            if (of_thread[each->thread] != each || each->waits_for_block || each->waits_for_lanes)
                continue;
            enter(each);
            moved = true;
        }
        if (!moved)
            misuse("the threads of block %u wait for each other in different places", blockIdx.x);
    }
}

void run_grid(dim3 grid, dim3 block, task &thread) {
    const std::lock_guard guard(running);
    gridDim = grid;
    blockDim = block;
    threadIdx = blockIdx = {0, 0, 0};
    kernel = &thread;
    kernel_arguments = {reinterpret_cast<char *>(kernel), malloc_usable_size(kernel)};
    active = &scheduler;
    const bool descending = next_random() % 2;
    for (unsigned i = 0; i < grid.x; i++) {
        blockIdx.x = descending ? grid.x - 1 - i : i;
        run_block();
    }
}

} // namespace

const region simulator::kernel_stacks = reserve(2 * size_t(STACK_BYTES) * MOST_THREADS);
region simulator::kernel_arguments;

void __syncthreads() {
    at_barrier++;
    active->waits_for_block = true;
    switch_to(&scheduler);
}

uint64_t simulator::exchange(unsigned mask, uint64_t value, unsigned from) {
    fiber *const self = active, **warp = &of_thread[self->thread / warpSize * warpSize];
    if (!(mask >> self->thread % warpSize & 1) || !(mask >> from & 1))
        misuse("a shuffle's mask %#x leaves out its caller or its source", mask);
    self->waits_for_lanes = mask;
    self->given = value;
    self->from = from;
    for (unsigned lanes = mask; lanes; lanes &= lanes - 1) {
        const fiber *other = warp[__builtin_ctz(lanes)];
        if (!other || other->waits_for_lanes != mask) {
            switch_to(&scheduler);
            return self->taken;
        }
    }
    for (unsigned lanes = mask; lanes; lanes &= lanes - 1) {
        fiber *each = warp[__builtin_ctz(lanes)];
        each->taken = warp[each->from]->given;
        each->waits_for_lanes = 0;
    }
    return self->taken;
}

/* A kernel is loaded on its first use. */
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *kernel) {
    static auto &loaded = *new std::set<std::pair<int, const void *>>;
    std::unique_lock guard(lock);
    const bool is_first_use = loaded.emplace(current_card(), kernel).second;
    guard.unlock();
    if (is_first_use)
        synchronize_with_lock();
    return cudaSuccess;
}

cudaError_t simulator::launch(const cudaLaunchConfig_t &shape, const void *kernel, task *thread) {
    const std::shared_ptr<task> body(thread);
    const dim3 grid = shape.gridDim, block = shape.blockDim;
    if (!grid.x || !block.x || block.x > MOST_THREADS || grid.y * grid.z * block.y * block.z != 1)
        return cudaErrorInvalidConfiguration;
    cudaFuncGetAttributes(nullptr, kernel);
    {
        const std::lock_guard guard(lock);
        counts.launches++;
    }
    return enqueue(shape.stream, task_of([=] { run_grid(grid, block, *body); }));
}
