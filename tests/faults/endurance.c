/* Long runs hold on to nothing, and large tensors are indexed rightly. */
#include "tests/faults/descent.h"
#include "tests/support/suite.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    long descriptors, threads, heap_bytes, shared_bytes, mapped_shared;
} holdings;

/* Adds the memory behind the entries that are memfds to `shared_bytes`. */
static long count_entries(const char *path, long *shared_bytes) {
    long count = 0;
    DIR *folder = opendir(path);
    EXPECT(folder);
    for (const struct dirent *entry; (entry = readdir(folder)); count++) {
        char target[64] = "";
        struct stat about;
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, "memfd:") && fstatat(dirfd(folder), entry->d_name, &about, 0) == 0)
            *shared_bytes += about.st_blocks * 512;
    }
    closedir(folder);
    return count;
}

static holdings take_stock(test_rank *self) {
    holdings held = {0};
    rank_meet(self);
    held.descriptors = count_entries("/proc/self/fd", &held.shared_bytes);
    held.threads = count_entries("/proc/self/task", &held.shared_bytes);
    FILE *maps = fopen("/proc/self/maps", "re");
    EXPECT(maps);
    for (char line[1024]; fgets(line, sizeof line, maps);)
        held.mapped_shared += strstr(line, "memfd:") != NULL;
    (void)fclose(maps);
    const struct mallinfo2 heap = mallinfo2();
    held.heap_bytes = (long)(heap.uordblks + heap.hblkhd);
    rank_meet(self);
    return held;
}

static void expect_no_growth(test_rank *self, holdings before) {
    const holdings now = take_stock(self);
    EXPECT_EQUAL(now.descriptors, before.descriptors);
    EXPECT(now.threads <= before.threads + 1); /* one that was joined may still be listed */
    EXPECT_EQUAL(now.mapped_shared, before.mapped_shared);
    EXPECT_EQUAL(now.shared_bytes, before.shared_bytes);
    EXPECT_NEAR((double)now.heap_bytes, (double)before.heap_bytes, 8192); /* malloc's caches */
}

RANK_TEST(a_hundred_thousand_steps_leave_memory_flat, .ranks = {1}, .shm_only = true) {
    test_descent descent = descent_create(self->context, self->world, 40, true);
    holdings before = {0};
    for (int step = 0; step < 100100; step++) {
        if (step == 100)
            before = take_stock(self);
        OK(descent_step(&descent));
    }
    expect_no_growth(self, before);
    descent_check(&descent);
    descent_free(&descent);
}

RANK_TEST(a_thousand_contexts_leave_memory_flat, .ranks = {2}, .shm_only = true, .unjoined = true) {
    holdings before = {0};
    for (int round = 0; round < 1020; round++) {
        if (round == 20)
            before = take_stock(self);
        rank_join(self);
        gw_request *request = NULL;
        OK(gw_barrier(self->world, &request));
        OK(gw_request_wait(request, GW_UNTIL_DONE));
        RELEASE(request);
        rank_leave(self);
    }
    expect_no_growth(self, before);
}

enum { BLOCK = 4 << 20, BLOCKS = 514 };

/* The blocks at each end, and the two past 2^31, are their own. The rest are one and the same. */
static int identity_of(int block) {
    return block == 0 ? 0 : block < BLOCKS - 3 ? 1 : 2 + block - (BLOCKS - 3);
}

static uint8_t byte_of(int rank, int identity, int at) {
    return (uint8_t)(at * (3 + 2 * rank) + (at >> 9) + 50 * identity);
}

/* Taking a maximum twice changes nothing, so 2 GiB can be a few blocks of real memory. */
RANK_TEST(more_than_two_billion_elements_reduce, .ranks = {2}, .shm_only = true) {
    const int64_t elements = (int64_t)BLOCKS * BLOCK;
    const int identities = identity_of(BLOCKS - 1) + 1, file = memfd_create("blocks", 0);
    EXPECT(file >= 0 && ftruncate(file, (off_t)identities * BLOCK) == 0);
    uint8_t *all = mmap(NULL, elements, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *real =
        mmap(NULL, (size_t)identities * BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    EXPECT(all != MAP_FAILED && real != MAP_FAILED);
    for (int at = 0; at < identities * BLOCK; at++)
        real[at] = byte_of(self->rank, at / BLOCK, at % BLOCK);
    for (int block = 0; block < BLOCKS; block++)
        EXPECT(mmap(all + (size_t)block * BLOCK, BLOCK, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED | MAP_POPULATE, file,
                    (off_t)identity_of(block) * BLOCK) != MAP_FAILED);
    gw_tensor *tensor = NULL;
    OK(gw_tensor_wrap(all, GW_UINT8, INTS(elements), NULL, NULL, &tensor));
    OK(gw_all_reduce(self->world, tensor, GW_MAX, GW_STREAM_NONE, NULL));
    for (int at = 0; at < identities * BLOCK; at++) {
        const uint8_t a = byte_of(0, at / BLOCK, at % BLOCK),
                      b = byte_of(1, at / BLOCK, at % BLOCK);
        if (real[at] != (a > b ? a : b))
            EXPECT_THAT(false, "byte %d of block %d is wrong", at % BLOCK, at / BLOCK);
    }
    RELEASE(tensor);
}
