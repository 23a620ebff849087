/* With p ranks, v stages on each and m micro-batches, schedules behave as theory says. */
#include "tests/pipe/simulation.h"
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <stdio.h>
#include <string.h>

static simulation run;

static int least(int a, int b) {
    return a < b ? a : b;
}

static void expect_one_stage_a_rank(gw_schedule_kind kind, int p, int m) {
    simulate(&run, kind, p, p, m);
    const bool splits = kind == GW_SCHEDULE_ZERO_BUBBLE;
    /* Split passes leave only the forward ramp idle, once there are micro-batches to fill the rest.
     */
    const int idle = splits ? p - 1 + p - least(m, p) : 3 * (p - 1);
    EXPECT_EQUAL(run.ticks, 3 * m + idle);
    for (int rank = 0; rank < p; rank++)
        EXPECT_EQUAL(run.peak[rank],
                     kind == GW_SCHEDULE_GPIPE ? m : least(m, splits ? p : p - rank));
}

TEST(schedules_of_one_stage_a_rank_match_theory) {
    for (gw_schedule_kind kind = GW_SCHEDULE_GPIPE; kind <= GW_SCHEDULE_ZERO_BUBBLE; kind++)
        for (int p = 1; p <= MOST_STAGES; p++)
            for (int m = 1; m <= MOST_MICROBATCHES; m++)
                expect_one_stage_a_rank(kind, p, m);
}

/* The ticks of one kind of pass: a rank's own work and the ramp, or else one micro-batch's way. */
static int span(int p, int v, int m) {
    return m >= p ? v * m + p - 1 : v * p + m - 1;
}

static void expect_several_stages_a_rank(int p, int stages, int m) {
    const int v = (stages + p - 1) / p, rounds = m < p ? 1 : m / p,
              round = (m + rounds - 1) / rounds;
    const bool even = stages % p == 0;
    simulate(&run, GW_SCHEDULE_FORWARD, p, stages, m);
    EXPECT(even ? run.ticks == span(p, v, m) : run.ticks <= span(p, v, m));
    simulate(&run, GW_SCHEDULE_INTERLEAVED, p, stages, m);
    EXPECT_THAT(even ? run.ticks == 3 * span(p, v, m) : run.ticks <= 3 * span(p, v, m), "%d ticks",
                run.ticks);
    for (int rank = 0; rank < p && v > 1; rank++) {
        const int peak = least(v * m, (v - 1) * round + 2 * (p - 1 - rank) + 1);
        EXPECT(even ? run.peak[rank] == peak : run.peak[rank] <= peak);
    }
}

TEST(schedules_of_several_stages_a_rank_match_theory) {
    for (int stages = 1; stages <= MOST_STAGES; stages++)
        for (int p = 1; p <= stages; p++)
            for (int m = 1; m <= MOST_MICROBATCHES; m++)
                expect_several_stages_a_rank(p, stages, m);
}

TEST(the_manual_draws_the_real_schedules) {
    static char manual[1 << 16];
    FILE *file = fopen(SOURCE_ROOT "/docs/explanations/schedules.md", "r");
    EXPECT(file && fread(manual, 1, sizeof manual - 1, file) && fclose(file) == 0);
    for (gw_schedule_kind kind = GW_SCHEDULE_GPIPE; kind <= GW_SCHEDULE_FORWARD; kind++) {
        simulate(&run, kind, 4, kind == GW_SCHEDULE_INTERLEAVED ? 8 : 4, 8);
        char drawing[512] = "";
        for (int rank = 0; rank < 4; rank++)
            (void)snprintf(drawing + strlen(drawing), 100, "rank %d  %.80s\n", rank,
                           run.chart[rank]);
        EXPECT_THAT(strstr(manual, drawing), "the manual lacks\n%s", drawing);
    }
}

TEST(impossible_schedules_are_refused) {
    gw_schedule *schedule = NULL;
    gw_instruction instruction = {.size = sizeof instruction};
    FAILS(gw_schedule_create(0, 0, 2, 2, 4, &schedule), GW_ERROR_ARGUMENT, "kind 0");
    FAILS(gw_schedule_create(GW_SCHEDULE_1F1B, 2, 2, 2, 4, &schedule), GW_ERROR_ARGUMENT, "rank 2");
    FAILS(gw_schedule_create(GW_SCHEDULE_1F1B, 0, 2, 1, 4, &schedule), GW_ERROR_ARGUMENT,
          "too few");
    FAILS(gw_schedule_create(GW_SCHEDULE_1F1B, 0, 2, 4, 4, &schedule), GW_ERROR_ARGUMENT,
          "interleaved");
    FAILS(gw_schedule_create(GW_SCHEDULE_1F1B, 0, 2, 2, 0, &schedule), GW_ERROR_ARGUMENT,
          "microbatches is 0");
    FAILS(gw_schedule_create(GW_SCHEDULE_FORWARD, 0, 1, INT32_MAX, INT32_MAX, &schedule),
          GW_ERROR_ARGUMENT, "1048576");
    FAILS(gw_schedule_create(GW_SCHEDULE_FORWARD, 0, 1, 2, (1 << 19) + 1, &schedule),
          GW_ERROR_ARGUMENT, "1048576");
    OK(gw_schedule_create(GW_SCHEDULE_GPIPE, 0, 1, 1, 1, &schedule));
    FAILS(gw_schedule_get(schedule, 2, &instruction), GW_ERROR_ARGUMENT, "has 2");
    RELEASE(schedule);
}
