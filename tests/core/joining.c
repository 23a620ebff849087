/* How ranks find each other: launchers' variables, the caller's exchange, and what goes wrong. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void set_number(const char *name, int number) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", number);
    if (name)
        setenv(name, text, 1);
}

static void expect_job(gw_context *context, int rank, int ranks, const char *transport) {
    gw_context_info info = {.size = sizeof info};
    gw_group *world = NULL;
    OK(gw_context_describe(context, &info));
    EXPECT_EQUAL(info.rank, rank);
    EXPECT_EQUAL(info.ranks, ranks);
    EXPECT(info.local_rank == rank && info.local_ranks == ranks && info.hosts == 1);
    EXPECT_THAT(ranks == 1 || strcmp(info.transport, transport) == 0, "%s", info.transport);
    OK(gw_context_world(context, &world));
    trial_run(context, world, (trial_plan){ALL_GATHER, GW_INT32, .count = 5});
    RELEASE(world, context);
}

static const char *transport_of(const test_rank *self) {
    return self->wire == WIRE_SHM ? "shm" : "ucx";
}

static gw_context *create(const gw_context_options *options) {
    gw_context *context = NULL;
    OK(gw_context_create(options, &context));
    return context;
}

/* The variables for the rank, the size, their local twins, the job and one more of its marks. */
typedef const char *const launcher[6];
static launcher torchrun = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT"};
static launcher open_mpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                            "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                            "PMIX_NAMESPACE"};
static launcher mpich = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};
static launcher slurm = {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                         NULL,           "SLURM_JOB_ID",         "SLURM_STEP_ID"};

static void launch(launcher names, int rank, int ranks, int job) {
    const int values[] = {rank, ranks, rank, ranks, 1024 + (2 * getppid() + job) % 60000, 0};
    for (int i = 0; i < COUNT(values); i++)
        set_number(names[i], values[i]);
}

static void forget(launcher names) {
    for (size_t i = 0; i < sizeof(launcher) / sizeof *names; i++)
        if (names[i])
            unsetenv(names[i]);
}

RANK_TEST(each_launchers_variables_make_a_job, .ranks = {3}, .unjoined = true, .one_host = true) {
    launcher *const launchers[] = {&open_mpi, &mpich, &slurm, &torchrun};
    setenv("GRADWIRE_TRANSPORT", transport_of(self), 1);
    setenv("GRADWIRE_TIMEOUT", "40", 1);
    for (int i = 0; i < COUNT(launchers); i++) {
        expect_note("%s", (*launchers[i])[0]);
        if (launchers[i] == &torchrun) {
            /* Under srun, torchrun's workers inherit the variables of its one task. */
            launch(slurm, 0, 1, 0);
            setenv("MASTER_ADDR", "127.0.0.1", 1);
        }
        launch(*launchers[i], self->rank, self->ranks, 0);
        expect_job(create(NULL), self->rank, self->ranks, transport_of(self));
        forget(*launchers[i]);
    }
}

RANK_TEST(two_jobs_on_one_host_stay_apart, .ranks = {4}, .unjoined = true, .shm_only = true) {
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("TORCHELASTIC_RUN_ID", "none", 1);
    launch(torchrun, self->rank / 2, 2, self->rank % 2);
    expect_job(create(NULL), self->rank / 2, 2, "shm");
}

/* Ranks 0 and 1 are one job, and 2 and 3 another. The second one's rank 1 is the first to call. */
RANK_TEST(a_second_job_on_the_same_port_is_refused, .ranks = {4}, .unjoined = true,
          .shm_only = true) {
    gw_context *context = NULL;
    launch(torchrun, self->rank % 2, 2, 0);
    if (self->rank == 0 || self->rank == 3)
        context = create(NULL);
    rank_meet(self);
    setenv("GRADWIRE_TIMEOUT", "0.5", 1);
    if (self->rank == 2)
        FAILS(gw_context_create(NULL, &context), GW_ERROR_MISMATCH, "another job", "MASTER_PORT");
    if (self->rank == 1)
        FAILS(gw_context_create(NULL, &context), GW_ERROR_TIMEOUT, "rank 0");
    rank_meet(self);
    RELEASE(context);
    unsetenv("GRADWIRE_TIMEOUT");
    rank_meet(self);
    if (self->rank == 1 || self->rank == 2)
        expect_job(create(NULL), self->rank % 2, 2, "shm");
}

RANK_TEST(a_job_starts_again_beside_the_forked_child_of_its_old_rank_0, .ranks = {3},
          .unjoined = true, .shm_only = true) {
    launch(torchrun, self->rank % 2, 2, 0);
    gw_context *context = self->rank < 2 ? create(NULL) : NULL;
    if (self->rank == 0) {
        if (fork() != 0)
            pause();
        alarm(JOB_SECONDS);
        rank_kill(0);
        rank_await_exit(2);
        _exit(0);
    }
    rank_await_exit(0);
    RELEASE(context);
    expect_job(create(NULL), self->rank % 2, 2, "shm");
}

TEST(a_lone_process_needs_no_set_up_even_in_a_batch_script) {
    expect_job(create(NULL), 0, 1, "shm");
    set_number("SLURM_JOB_ID", 12);
    set_number("SLURM_PROCID", 0);
    set_number("SLURM_LOCALID", 0);
    set_number("SLURM_NTASKS", 4);
    expect_job(create(NULL), 0, 1, "shm");
}

static gw_status create_with(const char *name, const char *value) {
    gw_context *context = NULL;
    setenv(name, value, 1);
    const gw_status status = gw_context_create(NULL, &context);
    unsetenv(name);
    EXPECT(context == NULL);
    return status;
}

TEST(bad_variables_are_named) {
    FAILS(create_with("GRADWIRE_TRANSPORT", "pigeon"), GW_ERROR_ARGUMENT, "GRADWIRE_TRANSPORT",
          "pigeon");
    FAILS(create_with("GRADWIRE_TIMEOUT", "soon"), GW_ERROR_ARGUMENT, "GRADWIRE_TIMEOUT", "soon");
    FAILS(create_with("GRADWIRE_THREADS", "-3"), GW_ERROR_ARGUMENT, "GRADWIRE_THREADS", "-3");
    FAILS(create_with("RANK", "1"), GW_ERROR_ARGUMENT, "WORLD_SIZE");
    launch(torchrun, 0, 2, 0);
    FAILS(create_with("RANK", "2"), GW_ERROR_ARGUMENT, "RANK", "2");
    FAILS(create_with("RANK", "first"), GW_ERROR_ARGUMENT, "RANK", "first");
    forget(torchrun);
}

TEST(srun_on_several_nodes_asks_for_a_rendezvous_at_once) {
    launch(slurm, 1, 4, 0);
    FAILS(create_with("SLURM_STEP_NUM_NODES", "2"), GW_ERROR_ARGUMENT, "GRADWIRE_RENDEZVOUS");
    /* As srun --mpi=pmi2 sets them, and as a script would for torch. */
    const char *const copies[][2] = {{"PMI_RANK", "PMI_SIZE"}, {"RANK", "WORLD_SIZE"}};
    for (int i = 0; i < COUNT(copies); i++) {
        set_number(copies[i][0], 1);
        set_number(copies[i][1], 4);
        FAILS(create_with("SLURM_STEP_NUM_NODES", "2"), GW_ERROR_ARGUMENT, "GRADWIRE_RENDEZVOUS");
    }
}

TEST(a_rank_with_no_size_does_not_run_alone) {
    FAILS(create_with("PMI_RANK", "1"), GW_ERROR_ARGUMENT, "PMI_SIZE");
    FAILS(create_with("PMI_ID", "0"), GW_ERROR_ARGUMENT, "-pmi-port");
    launch(slurm, 0, 1, 0);
    FAILS(create_with("PMI_ID", "0"), GW_ERROR_ARGUMENT, "-pmi-port");
}

RANK_TEST(the_callers_exchange_makes_a_job, .ranks = {1, 2, 4}, .ucx_shm_ranks = 3,
          .unjoined = true, .one_host = true) {
    self->options.job = NULL;
    self->options.exchange = rank_exchange;
    self->options.exchange_user = self;
    expect_job(create(&self->options), self->rank, self->ranks, transport_of(self));
}

RANK_TEST(one_process_may_hold_two_contexts, .ranks = {2}, .one_host = true) {
    expect_job(create(&self->options), self->rank, self->ranks, transport_of(self));
    trial_run(self->context, self->world, trial_random(1, 1000));
}

static int32_t broken_exchange(void *user, const void *mine, int64_t bytes, void *all) {
    (void)user, (void)mine, (void)bytes, (void)all;
    return 57;
}

static gw_status try_to_join(test_rank *self) {
    return gw_context_create(&self->options, &self->context);
}

RANK_TEST(bad_options_are_named, .ranks = {1}, .unjoined = true) {
    const gw_context_options good = self->options;
#define WITH(change) (self->options = good, self->options.change, try_to_join(self))
    FAILS(WITH(rank = 5), GW_ERROR_ARGUMENT, "rank", "5");
    FAILS(WITH(ranks = GW_MAX_RANKS + 1), GW_ERROR_ARGUMENT, "4097");
    FAILS(WITH(transport = 9), GW_ERROR_ARGUMENT, "transport", "9");
    FAILS(WITH(threads = -2), GW_ERROR_ARGUMENT, "threads", "-2");
    FAILS(WITH(timeout = -1), GW_ERROR_ARGUMENT, "timeout", "-1");
    self->options = good;
    self->options.ranks = 2;
    self->options.exchange = broken_exchange;
    FAILS(try_to_join(self), GW_ERROR_SYSTEM, "exchange", "57");
}

RANK_TEST(a_rank_that_never_joins_is_named, .ranks = {3}, .unjoined = true, .timeout = 1) {
    if (self->rank != 1)
        FAILS(try_to_join(self), GW_ERROR_TIMEOUT, "rank 1");
}

RANK_TEST(a_missing_rank_0_is_named, .ranks = {2}, .unjoined = true, .timeout = 0.2) {
    if (self->rank != 0)
        FAILS(try_to_join(self), GW_ERROR_TIMEOUT, "rank 0");
}

RANK_TEST(a_rank_claimed_twice_is_named, .ranks = {3}, .unjoined = true) {
    self->options.rank = self->rank ? 1 : 0;
    FAILS(try_to_join(self), GW_ERROR_MISMATCH, "rank 1");
}

RANK_TEST(ranks_that_disagree_on_the_size_are_told, .ranks = {2}, .unjoined = true) {
    self->options.ranks = self->rank ? 5 : 2;
    FAILS(try_to_join(self), GW_ERROR_MISMATCH, "5", "2");
}
