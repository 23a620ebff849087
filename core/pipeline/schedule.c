/*
 * Every schedule is a warm-up of forward passes, then a forward and a backward pass in turn, then
 * the backward passes that are left. They differ in the length of the warm-up.
 */
#include "core/pipeline/schedule.h"

#include "core/base/memory.h"

enum {
    ACTIONS_PER_PASS = 7,
    /* The receive that a pass needs and the next, which then arrives while that pass computes. */
    RECEIVES_POSTED = 2
};

/* How many micro-batches one of this rank's stages has got through. */
typedef struct {
    int forwards, backwards, activations_posted, gradients_posted;
} tally;

typedef struct {
    gw_schedule_kind kind;
    int rank, ranks, stages, microbatches;
    int chunks; /* stages on a rank; the last may be past the pipeline's end, and is then skipped */
    tally *tallies;
    gw_schedule *schedule;
} planner;

static void destroy(gwi_object *object) {
    free(object);
}

const gwi_kind gwi_schedule_kind = {"schedule", destroy};

static int stage_of(const planner *plan, int chunk) {
    return chunk * plan->ranks + plan->rank;
}

/* `toward` is 1 for the next stage, -1 for the previous one, and 0 for no transfer. */
static void emit(const planner *plan, gw_action action, int stage, int microbatch, int toward) {
    if (stage >= plan->stages || stage + toward < 0 || stage + toward >= plan->stages)
        return;
    plan->schedule->instructions[plan->schedule->count++] =
        (gwi_instruction){action, stage, microbatch, toward ? (stage + toward) % plan->ranks : -1};
}

/* A receive of gradients is checked against what was sent, so it cannot come before that. */
static void post_receives(const planner *plan, int chunk) {
    tally *done = &plan->tallies[chunk];
    const int stage = stage_of(plan, chunk);
    while (done->activations_posted < GWI_MIN(done->forwards + RECEIVES_POSTED, plan->microbatches))
        emit(plan, GW_RECEIVE_ACTIVATIONS, stage, done->activations_posted++, -1);
    while (plan->kind != GW_SCHEDULE_FORWARD &&
           done->gradients_posted < GWI_MIN(done->backwards + RECEIVES_POSTED, done->forwards))
        emit(plan, GW_RECEIVE_GRADIENTS, stage, done->gradients_posted++, 1);
}

static void forward(const planner *plan, int chunk) {
    const int stage = stage_of(plan, chunk), microbatch = plan->tallies[chunk].forwards++;
    emit(plan, GW_FORWARD, stage, microbatch, 0);
    emit(plan, GW_SEND_ACTIVATIONS, stage, microbatch, 1);
    post_receives(plan, chunk);
}

/* Rank r puts its weight gradients off by r passes: that is the idle time it has at the end. */
static void backward(const planner *plan, int chunk) {
    const int stage = stage_of(plan, chunk), microbatch = plan->tallies[chunk].backwards++;
    const bool split = plan->kind == GW_SCHEDULE_ZERO_BUBBLE;
    emit(plan, split ? GW_BACKWARD_INPUTS : GW_BACKWARD, stage, microbatch, 0);
    emit(plan, GW_SEND_GRADIENTS, stage, microbatch, -1);
    post_receives(plan, chunk);
    const int due = microbatch + 1 == plan->microbatches ? microbatch : microbatch - plan->rank;
    for (int late = GWI_MAX(microbatch - plan->rank, 0); split && late <= due; late++)
        emit(plan, GW_BACKWARD_WEIGHTS, stage, late, 0);
}

/*
 * Micro-batches go through a rank's stages in rounds, stage by stage. A round of fewer than `ranks`
 * would leave ranks idle, so the remainder is spread over the first rounds instead.
 */
static int round_count(const planner *plan) {
    return GWI_MAX(plan->microbatches / plan->ranks, 1);
}

static int chunk_of_pass(const planner *plan, int pass) {
    const int size = plan->microbatches / round_count(plan),
              in_longer_rounds = plan->microbatches % round_count(plan) * (size + 1) * plan->chunks;
    return pass < in_longer_rounds ? pass / (size + 1) % plan->chunks
                                   : (pass - in_longer_rounds) / size % plan->chunks;
}

static int warm_up(const planner *plan) {
    const int later_ranks = plan->ranks - 1 - plan->rank;
    if (plan->kind == GW_SCHEDULE_GPIPE || plan->kind == GW_SCHEDULE_FORWARD)
        return GW_MAX_FORWARD_PASSES;
    if (plan->chunks == 1)
        return later_ranks;
    const int longest_round = (plan->microbatches - 1) / round_count(plan) + 1;
    return (plan->chunks - 1) * longest_round + 2 * later_ranks;
}

static void write_instructions(const planner *plan) {
    const int passes = plan->chunks * plan->microbatches, lead = GWI_MIN(warm_up(plan), passes);
    for (int chunk = 0; chunk < plan->chunks; chunk++)
        post_receives(plan, chunk);
    for (int turn = 0; turn < passes + lead; turn++) {
        if (turn < passes)
            forward(plan, chunk_of_pass(plan, turn));
        if (turn >= lead && plan->kind != GW_SCHEDULE_FORWARD)
            backward(plan, plan->chunks - 1 - chunk_of_pass(plan, turn - lead));
    }
}

static gw_status check_plan(const planner *plan) {
    if (plan->kind < GW_SCHEDULE_GPIPE || plan->kind > GW_SCHEDULE_FORWARD)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "schedule kind %d does not exist", plan->kind);
    if (plan->rank < 0 || plan->rank >= plan->ranks || plan->ranks > GW_MAX_RANKS)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "there is no rank %d of %d; the limit is %d ranks",
                        plan->rank, plan->ranks, GW_MAX_RANKS);
    if (plan->stages < plan->ranks)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%d stages are too few for %d ranks", plan->stages,
                        plan->ranks);
    if (plan->stages > plan->ranks && plan->kind != GW_SCHEDULE_INTERLEAVED &&
        plan->kind != GW_SCHEDULE_FORWARD)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%d stages on %d ranks need an interleaved or forward schedule",
                        plan->stages, plan->ranks);
    if (plan->microbatches < 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "microbatches is %d, but must be at least 1",
                        plan->microbatches);
    if (plan->stages > GW_MAX_FORWARD_PASSES ||
        gwi_divide_up((size_t)plan->stages, (size_t)plan->ranks) * (size_t)plan->microbatches >
            GW_MAX_FORWARD_PASSES)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%d stages and %d micro-batches are too many: the limit is %d, for stages "
                        "and for one rank's forward passes",
                        plan->stages, plan->microbatches, GW_MAX_FORWARD_PASSES);
    return GW_OK;
}

gw_status gwi_schedule_create(gw_schedule_kind kind, int rank, int ranks, int stages,
                              int microbatches, gw_schedule **schedule) {
    planner plan = {kind, rank, ranks, stages, microbatches, 0, NULL, NULL};
    GWI_TRY(check_plan(&plan));
    plan.chunks = (stages - 1) / ranks + 1;
    const size_t most = (size_t)plan.chunks * (size_t)microbatches * ACTIONS_PER_PASS;
    plan.tallies = gwi_allocate((size_t)plan.chunks, sizeof *plan.tallies, "a schedule");
    if (!plan.tallies)
        return GW_ERROR_MEMORY;
    plan.schedule =
        gwi_object_create(&gwi_schedule_kind, sizeof(gw_schedule) + most * sizeof(gwi_instruction));
    if (plan.schedule) {
        write_instructions(&plan);
        *schedule = plan.schedule;
    }
    free(plan.tallies);
    return plan.schedule ? GW_OK : GW_ERROR_MEMORY;
}
