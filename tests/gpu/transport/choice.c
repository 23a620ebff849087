/* Which way a group takes, and what is refused before any is. */
#include "tests/gpu/transport/ways.h"

#include <stdlib.h>

static gw_status sum_on(test_rank *self, int card, const char *setting) {
    if (setting)
        setenv("GRADWIRE_DEVICE_TRANSPORT", setting, 1);
    else
        unsetenv("GRADWIRE_DEVICE_TRANSPORT");
    gw_group *group = rank_new_group(self);
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), card);
    const gw_status status = gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL);
    if (status == GW_OK)
        EXPECT_GPU_DENSE(tensor, VALUES(self->ranks));
    rank_meet(self);
    RELEASE(group, tensor);
    return status;
}

RANK_TEST(nccl_is_chosen_when_each_rank_has_its_own_card, .ranks = {3}, .shm_only = true) {
    if (!gpu_is_simulated("count NCCL's communicators"))
        return;
    OK(sum_on(self, self->rank / 2, NULL));
    OK(sum_on(self, self->rank, "host"));
    EXPECT_EQUAL(nccl_controls()->opened, 0);
    OK(gpu_ops()->select(7));
    OK(sum_on(self, self->rank, NULL));
    EXPECT_EQUAL(nccl_controls()->kernels, 1);
    int current = -1;
    OK(gpu_ops()->current(&current));
    EXPECT_EQUAL(current, 7);

    FAILS(sum_on(self, 0, "nccl"), GW_ERROR_SYSTEM, "NCCL failed", "Duplicate GPU");
    FAILS(sum_on(self, 0, "fast"), GW_ERROR_ARGUMENT, "GRADWIRE_DEVICE_TRANSPORT is \"fast\"");
    FAILS(sum_on(self, self->rank, self->rank ? "host" : "nccl"), GW_ERROR_MISMATCH,
          "GRADWIRE_DEVICE_TRANSPORT", "has host", "has nccl");
}

RANK_TEST(ranks_with_a_card_each_never_go_without_nccl_unasked, .ranks = {2}, .shm_only = true) {
    if (!gpu_is_simulated("make NCCL too old"))
        return;
    if (self->rank == 1)
        setenv("TEST_NCCL_VERSION", "21212", 1);
    FAILS(sum_on(self, self->rank, "nccl"), GW_ERROR_UNAVAILABLE, "rank 1", "NCCL is 2.12.12",
          "2.14.0 or later");
    FAILS(sum_on(self, self->rank, NULL), GW_ERROR_UNAVAILABLE, "a GPU each need NCCL", "rank 1",
          "GRADWIRE_DEVICE_TRANSPORT=host");
    OK(sum_on(self, self->rank, "host"));
    EXPECT_EQUAL(nccl_controls()->opened, 0);
}

RANK_TEST(mismatches_are_found_before_nccl_is_entered, .ranks = {2}, .shm_only = true) {
    const int card = self->rank % gpu_cards();
    gw_group *groups[] = {rank_new_group(self), rank_new_group(self), rank_new_group(self)};
    gw_tensor *host = tensor_zeros(GW_FLOAT32, INTS(8)), *device = gpu_copy_of(host, card);
    gw_tensor *other = gpu_take(tensor_zeros(GW_FLOAT32, INTS(8 - 2 * self->rank)), card);
    FAILS(gw_all_to_all(groups[0], device, host, 0, NULL, NULL, GW_STREAM_NONE, NULL),
          GW_ERROR_ARGUMENT, "output is on the host");
    FAILS(gw_all_reduce(groups[0], other, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_MISMATCH,
          "of 8 float32", "of 6 float32");
    FAILS(gw_all_reduce(groups[1], self->rank ? host : device, GW_SUM, GW_STREAM_NONE, NULL),
          GW_ERROR_MISMATCH, "rank 0 calls all_reduce on a GPU (sum)",
          "rank 1 calls all_reduce (sum)");
    FAILS(gw_all_to_all(groups[2], device, other, 2, (int64_t[]){4, 4},
                        (int64_t[]){4 - 2 * self->rank, 4}, GW_STREAM_NONE, NULL),
          GW_ERROR_MISMATCH, "rank 0 sends 4 elements to rank 1, which expects 2");
    if (nccl_controls())
        EXPECT_EQUAL(nccl_controls()->opened, 0);
    RELEASE(groups[0], groups[1], groups[2], host, device, other);
}

RANK_TEST(a_group_keeps_to_one_card, .ranks = {1}, .shm_only = true) {
    if (!gpu_has_cards(2))
        return;
    gw_tensor *first = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), 0),
              *second = gpu_copy_of(first, 1);
    OK(gw_broadcast(self->world, first, 0, GW_STREAM_NONE, NULL));
    FAILS(gw_broadcast(self->world, second, 0, GW_STREAM_NONE, NULL), GW_ERROR_ARGUMENT, "GPU 1",
          "GPU 0");
    RELEASE(first, second);
}
