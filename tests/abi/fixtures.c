#include "tests/abi/fixtures.h"

#include "tests/abi/library.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    const char *kind;
    void *owned;
} kept[4096];
static int kept_count;

static gw_context *lone;
static gw_sharding *lone_table;
static const int64_t one[] = {1};

void *fixture_keep(const char *kind, void *owned) {
    ck_assert_int_lt(kept_count, COUNT(kept));
    kept[kept_count].kind = kind;
    kept[kept_count].owned = owned;
    kept_count += owned != NULL;
    return owned;
}

/* Calls a function whose last argument receives a new handle, and gives that handle. */
#define MAKE(kind, function, ...)                                                                  \
    __extension__({                                                                                \
        kind *made_handle = NULL;                                                                  \
        MUST(function, ##__VA_ARGS__, &made_handle);                                               \
        (kind *)fixture_keep(#kind, made_handle);                                                  \
    })

void fixtures_release(void) {
    for (int i = 0; i < kept_count; i++)
        if (SAME(kept[i].kind, "gw_context"))
            MUST(gw_context_abort, kept[i].owned, "the test is over");
    for (int i = 0; i < kept_count; i++) {
        void *handle = kept[i].owned;
        if (SAME(kept[i].kind, "gw_request"))
            (void)GW(gw_request_wait)(handle, GW_UNTIL_DONE);
        if (SAME(kept[i].kind, "void"))
            MUST(gw_tensor_from_dlpack, kept[i].owned, GW_DLPACK_LEGACY, (gw_tensor **)&handle);
        MUST(gw_release, handle);
        kept[i].owned = NULL; /* or the leak checker would count it as reachable */
    }
    kept_count = 0;
    lone = NULL;
    lone_table = NULL;
}

static void *context(void) {
    if (!lone)
        lone = MAKE(gw_context, gw_context_create, NULL);
    return lone;
}

static void *lone_group(void) {
    return MAKE(gw_group, gw_context_world, context());
}

typedef struct {
    gw_context_options options;
    gw_context *context;
} pair_member;

static void *join_pair(void *argument) {
    pair_member *member = argument;
    MUST(gw_context_create, &member->options, &member->context);
    return NULL;
}

/* Rank 0 of two. The other rank is in this process too, and only listens. */
static void *pair_group(void) {
    static int pairs;
    char job[64];
    (void)snprintf(job, sizeof job, "abi-%d-%d", getpid(), pairs++);
    pair_member members[2];
    for (int rank = 0; rank < 2; rank++) {
        MUST(gw_context_options_init, &members[rank].options, sizeof members[rank].options);
        members[rank].options.rank = rank;
        members[rank].options.ranks = 2;
        members[rank].options.job = job;
    }
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, join_pair, &members[1]), 0);
    join_pair(&members[0]);
    pthread_join(other, NULL);
    fixture_keep("gw_context", members[1].context);
    return MAKE(gw_group, gw_context_world, fixture_keep("gw_context", members[0].context));
}

static void *dense_tensor(void) {
    return MAKE(gw_tensor, gw_tensor_create, GW_FLOAT32, 1, one);
}

static void *sparse_tensor(void) {
    return MAKE(gw_tensor, gw_tensor_create_sparse, GW_FLOAT32, 1, one);
}

static void *new_sharding(void) {
    gw_sharding *made = MAKE(gw_sharding, gw_sharding_create, lone_group(), NULL);
    MUST(gw_sharding_add_unit, made, "unit", NULL);
    MUST(gw_sharding_add_tensor, made, GW_FLOAT32, 1, one, NULL, NULL);
    return made;
}

static void *sharding(void) {
    gw_sharding *made = new_sharding();
    MUST(gw_sharding_commit, made);
    return made;
}

static void *narrow_tensor(void) {
    return MAKE(gw_tensor, gw_tensor_create, GW_BFLOAT16, 1, one);
}

static void *index_tensor(void) {
    return MAKE(gw_tensor, gw_tensor_create, GW_INT64, 1, one);
}

static void *matrix(void) {
    return MAKE(gw_tensor, gw_tensor_create, GW_FLOAT32, 2, (int64_t[]){1, 1});
}

/* There is one, so that look-ups fit the sharding and the accumulator that they are given with. */
static void *table(void) {
    if (lone_table)
        return lone_table;
    lone_table = MAKE(gw_sharding, gw_sharding_create, lone_group(), NULL);
    MUST(gw_sharding_add_table, lone_table, "table", GW_FLOAT32, 2, 1, NULL, NULL);
    MUST(gw_sharding_commit, lone_table);
    return lone_table;
}

static void *new_lookup(void) {
    return MAKE(gw_lookup, gw_lookup_create, table(), 0, index_tensor(), NULL, NULL, dense_tensor(),
                NULL);
}

static void *lookup(void) {
    gw_lookup *made = new_lookup();
    MUST(gw_sharding_look_up, table(), 1, &made, GW_STREAM_NONE);
    return made;
}

void *fixture_dlpack(void) {
    void *managed = NULL;
    MUST(gw_tensor_to_dlpack, dense_tensor(), GW_DLPACK_LEGACY, &managed);
    return managed;
}

static void *request(void) {
    return MAKE(gw_request, gw_barrier, lone_group());
}

static void *new_parameters(void) {
    return MAKE(gw_parameters, gw_parameters_create, lone_group());
}

static void *parameters(void) {
    gw_parameters *list = new_parameters();
    MUST(gw_parameters_add, list, FIXTURE_NAME, dense_tensor(), GW_DENSE, NULL);
    MUST(gw_parameters_commit, list);
    return list;
}

static void *reducer(void) {
    return MAKE(gw_reducer, gw_reducer_create, parameters(), NULL);
}

static void *accumulator(void) {
    return MAKE(gw_accumulator, gw_accumulator_create, parameters(), 1, NULL);
}

static void *table_accumulator(void) {
    gw_parameters *list = MAKE(gw_parameters, gw_parameters_create, lone_group());
    MUST(gw_parameters_add_sharded, list, FIXTURE_NAME, table(), 0, GW_SPARSE, NULL);
    MUST(gw_parameters_commit, list);
    return MAKE(gw_accumulator, gw_accumulator_create, list, 1, NULL);
}

static void *empty_optimizer(void) {
    return MAKE(gw_optimizer, gw_optimizer_create, parameters(), NULL);
}

static void *adam_optimizer(void) {
    gw_optimizer *optimizer = empty_optimizer();
    gw_rule_options rule;
    MUST(gw_rule_options_init, &rule, sizeof rule, GW_ADAM);
    MUST(gw_optimizer_add_group, optimizer, &rule, 1, NULL, NULL);
    return optimizer;
}

static void *empty_checkpoint(void) {
    return MAKE(gw_checkpoint, gw_checkpoint_create, lone_group());
}

static void *saved_checkpoint(void) {
    gw_checkpoint *checkpoint = empty_checkpoint();
    MUST(gw_checkpoint_add_tensor, checkpoint, FIXTURE_NAME, dense_tensor());
    MUST(gw_checkpoint_set_value, checkpoint, FIXTURE_NAME, "value");
    MUST(gw_checkpoint_save, checkpoint, FIXTURE_NAME);
    return checkpoint;
}

static void *checkpoint_reader(void) {
    (void)remove(FIXTURE_NAME "/model.safetensors"); /* an export never replaces another */
    (void)saved_checkpoint();
    return MAKE(gw_checkpoint_reader, gw_checkpoint_reader_create, lone_group(), FIXTURE_NAME);
}

static void *channel(void) {
    return MAKE(gw_channel, gw_channel_create, pair_group(), 1, FIXTURE_NAME, NULL);
}

static void *message(void) {
    gw_message *made = MAKE(gw_message, gw_message_create);
    MUST(gw_message_add, made, dense_tensor(), GW_NEEDS_GRADIENT);
    return made;
}

static void *schedule(void) {
    return MAKE(gw_schedule, gw_schedule_create, GW_SCHEDULE_GPIPE, 0, 1, 1, 1);
}

enum { MOST_VARIANTS = 5 };

typedef struct {
    const char *kind;
    void *(*variants[MOST_VARIANTS + 1])(void);
} fixture;

static const fixture fixtures[] = {
    {"gw_context", {context}},
    {"gw_group", {lone_group, pair_group}},
    {"gw_tensor", {dense_tensor, sparse_tensor, index_tensor, narrow_tensor, matrix}},
    {"gw_request", {request}},
    {"gw_parameters", {parameters, new_parameters}},
    {"gw_reducer", {reducer}},
    {"gw_sharding", {sharding, new_sharding, table}},
    {"gw_accumulator", {accumulator, table_accumulator}},
    {"gw_lookup", {lookup, new_lookup}},
    {"gw_optimizer", {adam_optimizer, empty_optimizer}},
    {"gw_checkpoint", {empty_checkpoint, saved_checkpoint}},
    {"gw_checkpoint_reader", {checkpoint_reader}},
    {"gw_channel", {channel}},
    {"gw_message", {message}},
    {"gw_schedule", {schedule}},
};

static const fixture *find(const char *kind) {
    for (int i = 0; i < COUNT(fixtures); i++)
        if (SAME(fixtures[i].kind, kind))
            return &fixtures[i];
    ck_abort_msg("the handle kind %s has no fixture: add one to %s", kind, __FILE__);
    return NULL;
}

int fixture_variants(const char *kind) {
    const fixture *found = find(kind);
    int count = 0;
    while (found->variants[count])
        count++;
    return count;
}

void *fixture_make(const char *kind, int variant) {
    return find(kind)->variants[variant]();
}
