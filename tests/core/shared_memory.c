/* Shared tensors: many small ones, memory that is used again, and limits. */
#include "tests/support/cgroup.h"
#include "tests/support/heaps.h"
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static gw_tensor *shared_zeros(test_rank *self, gw_dtype dtype, int64_t elements) {
    gw_tensor *tensor = NULL;
    OK(gw_tensor_create_shared(self->context, dtype, 1, &elements, &tensor));
    return tensor;
}

static bool is_all(const gw_tensor *bytes, int value) {
    const unsigned char *data = tensor_data(bytes);
    const size_t count = (size_t)tensor_info(bytes).elements;
    return !count || (data[0] == value && memcmp(data, data + 1, count - 1) == 0);
}

static int shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    EXPECT(maps);
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:gradwire") != NULL;
    (void)fclose(maps);
    return count;
}

/* What the largest heap of the host occupies. */
static int64_t heap_bytes(void) {
    return heaps_find().largest_bytes;
}

/* As gVisor does. It holds for this thread and those that it starts. */
static void refuse_to_punch_holes(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) ==
           0);
}

RANK_TEST(thousands_of_tiny_sharded_parameters_train_on_eight_ranks, .ranks = {8},
          .shm_only = true) {
    enum { TENSORS = 8400 };
    static gw_tensor *weights[TENSORS];
    gw_parameters *list = NULL;
    OK(gw_parameters_create(self->world, &list));
    for (int i = 0; i < TENSORS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        weights[i] = shared_zeros(self, GW_FLOAT32, 1 + i % 70);
        OK(gw_parameters_add(list, name, weights[i], GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(list));
    gw_reducer *reducer = NULL;
    gw_optimizer *optimizer = NULL;
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = 1;
    rule.learning_rate = 1;
    OK(gw_reducer_create(list, NULL, &reducer));
    OK(gw_optimizer_create(list, &options, &optimizer));
    OK(gw_optimizer_add_group(optimizer, &rule, TENSORS, NULL, NULL));
    for (int step = 0; step < 2; step++) {
        for (int32_t i = 0; i < TENSORS; i++) {
            gw_tensor *buffer = NULL;
            OK(gw_reducer_buffer(reducer, i, &buffer));
            tensor_fill(buffer, i + self->rank);
            RELEASE(buffer);
        }
        OK(gw_reducer_submit(reducer, TENSORS, NULL, NULL, GW_STREAM_NONE));
        OK(gw_reducer_finish(reducer, GW_STREAM_NONE, NULL));
        OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    }
    for (int i = 0; i < TENSORS; i++)
        for (int j = 0; j <= i % 70; j++)
            EXPECT_EQUAL(tensor_get(weights[i], j), -2 * (i + 3.5));
    EXPECT(shared_mappings() < 200);
    RELEASE(optimizer, reducer, list);
    release_all(TENSORS, (void **)weights);
}

RANK_TEST(more_tensors_than_a_process_has_mappings_cost_their_bytes, .ranks = {1},
          .shm_only = true) {
    enum { TENSORS = 100000 };
    static gw_tensor *tensors[TENSORS];
    RELEASE(shared_zeros(self, GW_INT32, 3)); /* touches the page where the heap counts its use */
    const int64_t before = heap_bytes();
    for (int i = 0; i < TENSORS; i++)
        tensor_fill(tensors[i] = shared_zeros(self, GW_INT32, 3), i);
    EXPECT(shared_mappings() < 20);
    EXPECT(heap_bytes() - before < INT64_C(65) * TENSORS);
    for (int i = 0; i < TENSORS; i++)
        EXPECT_DENSE(tensors[i], VALUES(i, i, i));
    release_all(TENSORS - 1, (void **)tensors);
    EXPECT(heap_bytes() - before <= sysconf(_SC_PAGESIZE));
    RELEASE(tensors[TENSORS - 1]);
}

/* Tensors of 0 to 1 MiB come and go, each rank's in its own order, and are reduced in between. */
static void churn(test_rank *self) {
    gw_tensor *held[16] = {0};
    unsigned seed = 1 + (unsigned)self->rank;
    for (int round = 0; round < 1500; round++) {
        const int slot = rand_r(&seed) % COUNT(held), most = 1 << rand_r(&seed) % 21;
        EXPECT(!held[slot] || is_all(held[slot], 1 + slot));
        RELEASE(held[slot]);
        const int bytes = rand_r(&seed) % most;
        held[slot] = shared_zeros(self, GW_UINT8, bytes);
        EXPECT(is_all(held[slot], 0));
        memset(tensor_data(held[slot]), 1 + slot, (size_t)bytes);
        if (round % 15)
            continue;
        const int64_t summed = 200000 + (int64_t)round % 1000 * 3000;
        gw_tensor *sum = shared_zeros(self, GW_UINT8, summed);
        EXPECT(is_all(sum, 0));
        memset(tensor_data(sum), 1 + self->rank, (size_t)summed);
        OK(gw_all_reduce(self->world, sum, GW_SUM, GW_STREAM_NONE, NULL));
        EXPECT(is_all(sum, 3));
        RELEASE(sum);
    }
    EXPECT_THAT(heap_bytes() < INT64_C(20) * MIB, "%lld bytes", (long long)heap_bytes());
    release_all(COUNT(held), (void **)held);
}

RANK_TEST(memory_that_is_used_again_starts_as_zeros, .ranks = {2}, .shm_only = true) {
    churn(self);
}

RANK_TEST(freed_tensors_are_used_again_where_holes_cannot_be_punched, .ranks = {2},
          .shm_only = true, .unjoined = true) {
    refuse_to_punch_holes();
    rank_join(self);
    churn(self);
}

RANK_TEST(closed_lanes_are_used_again_where_holes_cannot_be_punched, .ranks = {3}, .shm_only = true,
          .unjoined = true) {
    refuse_to_punch_holes();
    rank_join(self);
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(MIB));
    int64_t one_group = 0;
    for (int round = 0; round < 40; round++) {
        gw_group *group = rank_new_group(self);
        tensor_fill(tensor, round + self->rank);
        OK(gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL));
        EXPECT_EQUAL(tensor_get(tensor, MIB - 1), 3 * round + 3);
        one_group = round ? one_group : heap_bytes();
        RELEASE(group);
    }
    EXPECT(heap_bytes() <= 4 * one_group);
    RELEASE(tensor);
}

/* Two sizes, of which the first leaves its neighbour's segment in use and the second does not. */
static const int64_t late_sizes[] = {200000, INT64_C(4) * MIB};

RANK_TEST(a_forked_child_cannot_write_into_a_later_tensor, .ranks = {1}, .shm_only = true) {
    gw_tensor *neighbour = shared_zeros(self, GW_UINT8, 1);
    for (int i = 0; i < COUNT(late_sizes); i++) {
        gw_tensor *old = shared_zeros(self, GW_UINT8, late_sizes[i]);
        void *data = tensor_data(old);
        const pid_t child = fork();
        if (child == 0) {
            (void)raise(SIGSTOP);
            memset(data, 7, (size_t)late_sizes[i]);
            _exit(0);
        }
        int status;
        EXPECT(waitpid(child, &status, WUNTRACED) == child);
        RELEASE(old);
        gw_tensor *later = shared_zeros(self, GW_UINT8, late_sizes[i]);
        EXPECT(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && status == 0);
        EXPECT(is_all(later, 0));
        RELEASE(later);
    }
    RELEASE(neighbour);
}

static test_rank *held_up;
static struct {
    char *page;
    size_t bytes;
} trap;

/* Runs in the middle of the reduction, at its first look at this rank's own values. */
static void let_the_peer_move_on(int signal) {
    (void)signal;
    rank_meet(held_up);
    rank_meet(held_up);
    mprotect(trap.page, trap.bytes, PROT_READ | PROT_WRITE);
}

RANK_TEST(a_rank_that_has_not_seen_a_failure_cannot_write_into_a_later_tensor, .ranks = {2},
          .shm_only = true) {
    gw_tensor *neighbour = shared_zeros(self, GW_UINT8, 1);
    held_up = self;
    for (int i = 0; i < COUNT(late_sizes); i++) {
        gw_group *group = rank_new_group(self);
        gw_tensor *old = shared_zeros(self, GW_UINT8, late_sizes[i]), *later = NULL;
        tensor_fill(old, 1);
        if (self->rank == 1) {
            trap.bytes = (size_t)sysconf(_SC_PAGESIZE);
            trap.page = (char *)tensor_data(old) + late_sizes[i] * 3 / 4;
            trap.page -= (uintptr_t)trap.page % trap.bytes;
            sigaction(SIGSEGV, &(struct sigaction){.sa_handler = let_the_peer_move_on}, NULL);
            EXPECT(mprotect(trap.page, trap.bytes, PROT_NONE) == 0);
            RETURNS(gw_all_reduce(group, old, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_ABORTED);
            RELEASE(old);
        } else {
            gw_request *request = NULL;
            OK(gw_all_reduce(group, old, GW_SUM, GW_STREAM_NONE, &request));
            rank_meet(self);
            OK(gw_group_abort(group, "too slow"));
            RETURNS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_ABORTED);
            RELEASE(request, old);
            later = shared_zeros(self, GW_UINT8, late_sizes[i]);
            rank_meet(self);
        }
        rank_meet(self);
        EXPECT(!later || is_all(later, 0));
        RELEASE(later, group);
    }
    RELEASE(neighbour);
}

static gw_status try_mebibytes(test_rank *self, int64_t count, gw_tensor **tensor) {
    return gw_tensor_create_shared(self->context, GW_UINT8, INTS(count * MIB), tensor);
}

RANK_TEST(a_cgroups_memory_limit_is_named, .ranks = {1}, .shm_only = true, .unjoined = true) {
    cgroup_pretend("4:memory:/job/task\n0::/pod/app\n");
    cgroup_write("memory/job/task/memory.limit_in_bytes", "9223372036854771712\n");
    cgroup_write("pod/app/memory.max", "max\n");
    cgroup_write("pod/memory.max", "104857600\n");
    cgroup_write("pod/memory.swap.max", "0\n");
    rank_join(self);
    gw_tensor *first = NULL, *second = NULL;
    FAILS(try_mebibytes(self, 101, &first), GW_ERROR_MEMORY, "cgroup", "memory.max", "104857600");
    OK(try_mebibytes(self, 60, &first));
    FAILS(try_mebibytes(self, 60, &second), GW_ERROR_MEMORY, "memory.max");
    RELEASE(first);

    /* Other memory counts, but not the file cache. */
    cgroup_write("pod/memory.stat", "anon 52428800\nfile 50000000\nshmem 0\n");
    FAILS(try_mebibytes(self, 60, &second), GW_ERROR_MEMORY, "memory.max");
    OK(try_mebibytes(self, 40, &second));
    RELEASE(second);

    cgroup_write("memory/job/memory.limit_in_bytes", "10485760\n");
    cgroup_write("memory/job/memory.memsw.limit_in_bytes", "10485760\n");
    FAILS(try_mebibytes(self, 40, &first), GW_ERROR_MEMORY, "memory.limit_in_bytes", "10485760");
}

/* The ranks' stand-ins are alike, down to the numbers of their folders. */
RANK_TEST(ranks_under_one_limit_count_each_others_untouched_tensors, .ranks = {2}, .shm_only = true,
          .unjoined = true) {
    cgroup_pretend("0::/\n");
    cgroup_write("memory.max", "104857600\n");
    cgroup_write("memory.swap.max", "0\n");
    rank_join(self);
    gw_tensor *tensor = NULL;
    if (self->rank == 0)
        OK(try_mebibytes(self, 60, &tensor));
    rank_meet(self);
    if (self->rank == 1) {
        FAILS(try_mebibytes(self, 60, &tensor), GW_ERROR_MEMORY, "memory.max");
        OK(try_mebibytes(self, 30, &tensor));
    }
    rank_meet(self);
    RELEASE(tensor);
}
