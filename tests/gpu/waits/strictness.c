/* The NCCL double catches what it claims to. Each mistake is made in processes of its own. */
#include "tests/gpu/waits/support.h"
#include "transport/nccl/abi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MEMBER(name, ...) gwi_nccl_result (*name)(__VA_ARGS__);
static struct { GWI_NCCL_CALLS(MEMBER) } nccl;

typedef struct {
    gwi_nccl_handle handle;
    gwi_stream stream;
    void *memory;
} communicator;

static void load(void) {
    void *file = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
#define RESOLVE(name, ...) nccl.name = (__typeof__(nccl.name))dlsym(file, #name);
    GWI_NCCL_CALLS(RESOLVE)
}

/* Rank 0 writes the id to the pipe. */
static communicator open_one(int rank, int ranks, const int *pipe_ends) {
    gwi_nccl_id id;
    communicator made = {.stream = gpu_stream(rank)};
    OK(gpu_ops()->select(rank));
    OK(gpu_ops()->allocate(made.stream, 4, "a sum", &made.memory));
    if (rank == 0)
        EXPECT(nccl.ncclGetUniqueId(&id) == 0 && write(pipe_ends[1], &id, sizeof id) == sizeof id);
    else
        EXPECT(read(pipe_ends[0], &id, sizeof id) == sizeof id);
    EXPECT(nccl.ncclCommInitRank(&made.handle, ranks, id, rank) == 0);
    return made;
}

static void *sum(void *user) {
    const communicator *self = user;
    OK(gpu_ops()->select(self->stream.device));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a gw_stream is a cudaStream_t
    gwi_nccl_stream stream = (gwi_nccl_stream)(intptr_t)self->stream.handle;
    EXPECT(nccl.ncclAllReduce(self->memory, self->memory, 1, GWI_NCCL_INT32, GWI_NCCL_SUM,
                              self->handle, stream) == 0);
    return NULL;
}

static void launch_from_two_threads(int rank, communicator *two) {
    (void)rank;
    pthread_t thread;
    nccl_controls()->stall_kernels = true;
    sum(&two[0]);
    EXPECT(pthread_create(&thread, NULL, sum, &two[1]) == 0 && pthread_join(thread, NULL) == 0);
}

static void launch_in_opposite_orders(int rank, communicator *two) {
    sum(&two[0]);
    sum(&two[1]);
    gpu_finish(two[1].stream);
    sum(&two[rank]);
    sum(&two[!rank]);
}

enum { SKIPPED = 77 };

static void expect_abort(int ranks, void (*mistake)(int rank, communicator *two)) {
    int pipe_ends[2], aborted = 0, status = 0;
    EXPECT(pipe(pipe_ends) == 0);
    for (int rank = 0; rank < ranks; rank++) {
        if (fork() != 0)
            continue;
        if (!gpu_is_simulated("catch this mistake"))
            _exit(SKIPPED);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        close(STDERR_FILENO);
        load();
        communicator two[2];
        for (int i = 0; i < 2; i++)
            two[i] = open_one(rank, ranks, pipe_ends);
        mistake(rank, two);
        _exit(0);
    }
    while (wait(&status) > 0)
        aborted +=
            WIFSIGNALED(status) ? WTERMSIG(status) == SIGABRT : WEXITSTATUS(status) == SKIPPED;
    EXPECT(aborted > 0);
}

TEST(two_threads_may_not_launch_on_one_card) {
    expect_abort(1, launch_from_two_threads);
}

TEST(ranks_may_not_launch_in_different_orders) {
    expect_abort(2, launch_in_opposite_orders);
}
