#include "tests/pipe/simulation.h"

#include <string.h>

/* EXPECT() marks its place each time, which over millions of instructions takes seconds. */
#define REQUIRE(condition) ((condition) ? (void)0 : EXPECT(condition))

enum { ACTIONS = GW_SEND_GRADIENTS + 1 };

typedef struct {
    simulation *run;
    int done[MOST_STAGES][ACTIONS]; /* each action takes its micro-batches in order */
    int ended[MOST_STAGES][ACTIONS][MOST_MICROBATCHES];
    struct {
        gw_schedule *schedule;
        int32_t count, next;
        int clock, live;
    } ranks[MOST_STAGES];
} machine;

/* Which way an action's transfer goes: to or from the next stage, or the previous one. */
static const int toward[ACTIONS] = {[GW_RECEIVE_ACTIVATIONS] = -1,
                                    [GW_SEND_ACTIVATIONS] = 1,
                                    [GW_RECEIVE_GRADIENTS] = 1,
                                    [GW_SEND_GRADIENTS] = -1};

static bool stage_has(const simulation *run, int stage, gw_action action) {
    if (action == GW_BACKWARD_INPUTS || action == GW_BACKWARD_WEIGHTS)
        return run->kind == GW_SCHEDULE_ZERO_BUBBLE;
    if (run->kind == GW_SCHEDULE_FORWARD
            ? action > GW_SEND_ACTIVATIONS
            : action == GW_BACKWARD && run->kind == GW_SCHEDULE_ZERO_BUBBLE)
        return false;
    return stage + toward[action] >= 0 && stage + toward[action] < run->stages;
}

/* Within a stage, a micro-batch meets the actions in the order of their numbers. */
static void check_order(const machine *state, int rank, gw_instruction now) {
    const simulation *run = state->run;
    const int *done = state->done[now.stage];
    REQUIRE(now.stage % run->ranks == rank && now.stage < run->stages);
    REQUIRE(stage_has(run, now.stage, now.action) && now.microbatch == done[now.action]);
    for (gw_action earlier = 1; earlier < now.action; earlier++)
        REQUIRE(done[earlier] > now.microbatch || earlier == GW_BACKWARD_WEIGHTS ||
                !stage_has(run, now.stage, earlier));
    REQUIRE(now.peer == (toward[now.action] ? (now.stage + toward[now.action]) % run->ranks : -1));
    /* The next receive is posted before a pass begins, if it can be, and none beyond that. */
    const int ahead = now.microbatch + 2;
    if (now.action == GW_FORWARD && now.stage > 0)
        REQUIRE(done[GW_RECEIVE_ACTIVATIONS] ==
                (ahead < run->microbatches ? ahead : run->microbatches));
    if ((now.action == GW_BACKWARD || now.action == GW_BACKWARD_INPUTS) &&
        now.stage < run->stages - 1)
        REQUIRE(done[GW_RECEIVE_GRADIENTS] ==
                (ahead < done[GW_FORWARD] ? ahead : done[GW_FORWARD]));
}

/* When the instruction's input was sent, or -1 if it has not been. */
static int input_time(const machine *state, gw_instruction now) {
    const bool forward = now.action == GW_FORWARD;
    const int source = now.stage + (forward ? -1 : 1);
    const gw_action send = forward ? GW_SEND_ACTIVATIONS : GW_SEND_GRADIENTS;
    if ((!forward && now.action != GW_BACKWARD && now.action != GW_BACKWARD_INPUTS) || source < 0 ||
        source == state->run->stages)
        return 0;
    return state->done[source][send] > now.microbatch ? state->ended[source][send][now.microbatch]
                                                      : -1;
}

static bool execute_next(machine *state, int rank) {
    static const char *const marks[ACTIONS] = {"", "", "F", "", "", "BB", "I", "W", ""};
    simulation *run = state->run;
    __typeof__(*state->ranks) *self = &state->ranks[rank];
    gw_instruction now = {.size = sizeof now};
    if (self->next == self->count)
        return false;
    REQUIRE(gw_schedule_get(self->schedule, self->next, &now) == GW_OK);
    check_order(state, rank, now);
    const int ready = input_time(state, now);
    if (ready < 0)
        return false;
    while (self->clock < ready)
        run->chart[rank][self->clock++] = '.';
    /* Lower case marks a rank's second stage. */
    for (const char *mark = marks[now.action]; *mark; mark++)
        run->chart[rank][self->clock++] = (char)(*mark + (now.stage < run->ranks ? 0 : 'a' - 'A'));
    self->live += now.action == GW_FORWARD;
    run->peak[rank] = self->live > run->peak[rank] ? self->live : run->peak[rank];
    self->live -= now.action == GW_BACKWARD || now.action == GW_BACKWARD_WEIGHTS ||
                  (now.action == GW_FORWARD && run->kind == GW_SCHEDULE_FORWARD);
    state->ended[now.stage][now.action][state->done[now.stage][now.action]++] = self->clock;
    self->next++;
    return true;
}

void simulate(simulation *run, gw_schedule_kind kind, int ranks, int stages, int microbatches) {
    expect_note("kind %d, %d ranks, %d stages, %d micro-batches", kind, ranks, stages,
                microbatches);
    *run =
        (simulation){.kind = kind, .ranks = ranks, .stages = stages, .microbatches = microbatches};
    machine state = {.run = run};
    for (int rank = 0; rank < ranks; rank++) {
        OK(gw_schedule_create(kind, rank, ranks, stages, microbatches,
                              &state.ranks[rank].schedule));
        OK(gw_schedule_count(state.ranks[rank].schedule, &state.ranks[rank].count));
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < ranks; rank++)
            while (execute_next(&state, rank))
                moved = true;
    }
    for (int rank = 0; rank < ranks; rank++) {
        EXPECT_THAT(state.ranks[rank].next == state.ranks[rank].count, "rank %d is deadlocked",
                    rank);
        run->ticks = state.ranks[rank].clock > run->ticks ? state.ranks[rank].clock : run->ticks;
        OK(gw_release(state.ranks[rank].schedule));
    }
    for (int stage = 0; stage < stages; stage++)
        for (gw_action action = 1; action < ACTIONS; action++)
            EXPECT_EQUAL(state.done[stage][action],
                         stage_has(run, stage, action) ? microbatches : 0);
}
