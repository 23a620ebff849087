/* Dense collectives on device memory give the reference's bits, or NCCL's sums their tolerance. */
#include "tests/gpu/transport/ways.h"
#include "tests/support/trial.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* A copy of `part` on the device: inside `whole`'s, if that is where it lies on the host. */
static gw_tensor *mirror(const test_way *way, const trial_buffer *part, const trial_buffer *whole,
                         gw_tensor *whole_copy, gw_dtype dtype) {
    if (!part->tensor)
        return NULL;
    const uintptr_t offset = (uintptr_t)part->data - (uintptr_t)whole->data;
    if (offset >= (size_t)whole->count * dtype_bytes(dtype))
        return gpu_copy_of(part->tensor, way->card);
    const gw_wrap_options options = {sizeof options, GW_DEVICE_CUDA, way->card, 0, NULL, NULL};
    gw_tensor *view = NULL;
    OK(gw_tensor_wrap((char *)tensor_data(whole_copy) + offset, dtype, 1, &part->count, NULL,
                      &options, &view));
    return view;
}

/* The manual's bound: (ranks + 1) * (unit roundoff * sum of magnitudes + least subnormal / 2). */
static double tolerance(gw_dtype dtype, int ranks, double magnitudes) {
    static const double roundoff[] = {0, 0x1p-53, 0x1p-24, 0x1p-11, 0x1p-8};
    return (ranks + 1) * (roundoff[dtype] * magnitudes + (dtype == GW_FLOAT16 ? 0x1p-25 : 0));
}

/* Checks a sum of NCCL's, and puts the reference's bits in its place. */
static void forgive_rounding(const trial *self) {
    const trial_plan *plan = &self->plan;
    int64_t first = 0;
    for (int rank = 0; plan->operation == REDUCE_SCATTER && rank < self->rank; rank++)
        first += self->input_counts[rank];
    const int64_t count = self->output.count;
    for (int64_t place = 0; place < count && place < PATTERN_PERIOD; place++) {
        long double sum = 0;
        double magnitudes = 0, term;
        for (int rank = 0; rank < self->ranks; rank++) {
            pattern_fill(plan->dtype, plan->seed, rank, first + place, 1, &term);
            const long double value = (long double)element_get(plan->dtype, &term, 0) /
                                      (plan->reduction == GW_MEAN ? self->ranks : 1);
            sum += value;
            magnitudes += fabs((double)value);
        }
        const double within = tolerance(plan->dtype, self->ranks, magnitudes);
        for (int64_t i = place; i < count; i += PATTERN_PERIOD) {
            const double got = element_get(plan->dtype, self->output.data, i);
            EXPECT_THAT(fabsl(got - sum) <= within, "element %lld is %.17g, not %.17Lg",
                        (long long)i, got, sum);
        }
    }
    pattern_reduce(plan->dtype, plan->seed, self->ranks, plan->reduction, first, count,
                   self->output.data);
}

static void run(const test_way *way, trial_plan plan) {
    static uint64_t trials;
    plan.seed = plan.seed ? plan.seed : ++trials;
    plan.memory = MEMORY_OWNED;
    trial host, device;
    trial_prepare(&host, way->self->context, way->group, plan);
    device = host;
    const bool scatters = plan.operation == REDUCE_SCATTER;
    trial_buffer *whole = scatters ? &device.input : &device.output,
                 *part = scatters ? &device.output : &device.input;
    whole->tensor = gpu_copy_of(whole->tensor, way->card);
    part->tensor = mirror(way, part, whole, whole->tensor, plan.dtype);
    gw_request *request = NULL;
    OK(trial_start(&device, plan.seed % 3 ? NULL : &request));
    if (request)
        OK(WAIT(request));
    if (host.input.tensor)
        OK(gw_tensor_copy(device.input.tensor, host.input.tensor, GW_STREAM_NONE));
    OK(gw_tensor_copy(device.output.tensor, host.output.tensor, GW_STREAM_NONE));
    RELEASE(request, device.input.tensor, device.output.tensor);
    if (way->nccl && plan.operation <= REDUCE_SCATTER && plan.reduction <= GW_MEAN &&
        dtype_is_float(plan.dtype))
        forgive_rounding(&host);
    trial_check(&host);
}

static void every_type_and_reduction(const test_way *way) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++)
        for (gw_reduction reduction = GW_SUM; reduction <= GW_MAX; reduction++)
            if (reduction != GW_MEAN || dtype_is_float(dtype))
                for (trial_operation operation = 0; operation <= REDUCE_SCATTER; operation++)
                    run(way, (trial_plan){operation, dtype, reduction, .count = 67});
}

static void every_form(const test_way *way) {
    for (trial_operation operation = 0; operation <= BROADCAST; operation++) {
        run(way, (trial_plan){operation, GW_FLOAT32, GW_MEAN, .count = 0});
        run(way, (trial_plan){operation, GW_INT16, GW_SUM, .count = 30011});
        for (int form = 0; form < (operation % BROADCAST ? 4 : 1); form++)
            run(way, (trial_plan){operation, GW_BFLOAT16, GW_MEAN, 1201, .uneven = form & 1,
                                  .in_place = form & 2});
    }
}

static void nan_wins_min_and_max(const test_way *way) {
    const int ranks = way->self->ranks;
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BFLOAT16; dtype++) {
        const gw_reduction reduction = dtype % 2 ? GW_MIN : GW_MAX;
        gw_tensor *given = tensor_zeros(dtype, INTS(ranks + 1));
        tensor_fill(given, way->self->rank + 1);
        element_set(dtype, tensor_data(given), way->self->rank, NAN);
        gw_tensor *tensor = gpu_take(given, way->card);
        OK(gw_all_reduce(way->group, tensor, reduction, GW_STREAM_NONE, NULL));
        gw_tensor *got = host_copy_of(tensor);
        for (int i = 0; i < ranks; i++)
            EXPECT(isnan(tensor_get(got, i)));
        EXPECT_EQUAL(tensor_get(got, ranks), reduction == GW_MIN ? 1 : ranks);
        RELEASE(tensor, got);
    }
}

static void match_the_reference(const test_way *way) {
    every_type_and_reduction(way);
    every_form(way);
    nan_wins_min_and_max(way);
    for (uint64_t seed = 1; seed <= 20; seed++)
        run(way, trial_random(mix(seed, way->self->ranks), 10000));
}

RANK_TEST(dense_collectives_match_the_reference, .ranks = {1, 2, 3}, .shm_only = true) {
    each_way(self, match_the_reference);
}

/* Past the pinned buffers and the scratch, which do not grow with the tensor. */
static void go_in_rounds(const test_way *way) {
    const int64_t part = (way->nccl ? 11 << 17 : 3 << 16) + 5;
    run(way, (trial_plan){REDUCE_SCATTER, GW_FLOAT64, way->nccl ? GW_MEAN : GW_MAX, .count = part});
    if (way->nccl)
        return;
    for (trial_operation operation = 0; operation <= BROADCAST; operation++)
        run(way, (trial_plan){operation, GW_FLOAT64, GW_MEAN, part, .uneven = true});
    if (gpu_controls())
        EXPECT(gpu_controls()->counts().pinned_bytes <= 6 << 20);
}

RANK_TEST(large_tensors_go_in_rounds, .ranks = {3}) {
    each_way(self, go_in_rounds);
}

static void half_means_stay_finite(const test_way *way) {
    gw_tensor *dense = way_take(way, vector_of(GW_FLOAT16, VALUES(40000, 0x1p-24)));
    gw_tensor *sparse = way_take(way, sparse_of(GW_FLOAT16, 9, INTS(0), VALUES(40000, 0x1p-24)));
    OK(gw_all_reduce(way->group, sparse, GW_MEAN, way->stream.handle, NULL));
    OK(gw_all_reduce(way->group, dense, GW_MEAN, way->stream.handle, NULL));
    EXPECT_GPU_ROWS(sparse, INTS(0), VALUES(40000, 0x1p-24));
    gw_tensor *got = host_copy_of(dense);
    for (int i = 0; i < 2; i++) {
        const double wanted = i ? 0x1p-24 : 40000;
        EXPECT_NEAR(tensor_get(got, i), wanted,
                    way->nccl ? tolerance(GW_FLOAT16, way->self->ranks, wanted) : 0);
    }
    RELEASE(dense, sparse, got);
}

RANK_TEST(half_means_stay_finite_and_within_the_tolerance, .ranks = {1, 2, 3, 4},
          .shm_only = true) {
    each_way(self, half_means_stay_finite);
}

static void hold_stream(void *gate) {
    while (!*(atomic_bool *)gate)
        usleep(100);
}

static void wait_for_the_stream(const test_way *way) {
    static atomic_bool open;
    gw_tensor *tensor = gpu_take(vector_of(GW_INT32, VALUES(1)), way->card);
    gw_request *request = NULL;
    /* The first call opens the way, which would hide a missing wait. */
    OK(gw_all_reduce(way->group, tensor, GW_SUM, GW_STREAM_NONE, NULL));
    open = way->self->rank == 0;
    EXPECT(gpu_controls()->enqueue(way->card, way->stream.handle, hold_stream, &open));
    if (way->self->rank == 1)
        OK(gpu_ops()->zero(way->stream, tensor_data(tensor), sizeof(int32_t)));
    OK(gw_all_reduce(way->group, tensor, GW_SUM, way->stream.handle, &request));
    RETURNS(gw_request_wait(request, 0.2), GW_PENDING);
    rank_meet(way->self);
    open = true;
    OK(WAIT(request));
    EXPECT_GPU_DENSE(tensor, VALUES(2));
    RELEASE(request, tensor);
}

RANK_TEST(a_collective_waits_for_every_ranks_stream, .ranks = {2}, .shm_only = true) {
    if (gpu_is_simulated("hold a stream"))
        each_way(self, wait_for_the_stream);
}

static void overlap_in_split_groups(const test_way *way) {
    const int rank = way->self->rank;
    gw_group *groups[3] = {way->group};
    OK(gw_group_split(way->group, rank / 2, -rank, &groups[1]));
    OK(gw_group_split(way->group, rank % 2, 0, &groups[2]));
    gw_tensor *tensors[3];
    gw_request *requests[3];
    /* Only through the host may ranks start them in different orders, and not a group's first. */
    for (int i = 0; i < 3 && !way->nccl; i++) {
        gw_tensor *first = gpu_take(vector_of(GW_INT32, VALUES(1)), way->card);
        OK(gw_all_reduce(groups[i], first, GW_SUM, GW_STREAM_NONE, NULL));
        RELEASE(first);
    }
    for (int turn = 0; turn < 3; turn++) {
        const int i = way->nccl ? turn : (turn + rank) % 3;
        tensors[i] = way_take(way, vector_of(GW_INT32, VALUES(1 << rank)));
        OK(gw_all_reduce(groups[i], tensors[i], GW_SUM, way->stream.handle, &requests[i]));
    }
    const int sums[] = {15, 3 << (rank & 2), 5 << rank % 2};
    for (int i = 0; i < 3; i++) {
        OK(WAIT(requests[i]));
        EXPECT_GPU_DENSE(tensors[i], VALUES(sums[i]));
        RELEASE(requests[i], tensors[i]);
    }
    RELEASE(groups[1], groups[2]);
}

RANK_TEST(split_groups_work_at_once_and_follow_the_stream, .ranks = {4}, .shm_only = true) {
    each_way(self, overlap_in_split_groups);
}
