/* What travels, and how evenly the owners are loaded. */
#include "tests/table/model.h"

#include <math.h>

enum { ROWS = 4096, WIDTH = 32, IDS = 4096 };
static const table_recipe TABLE = {FORMS({GW_FLOAT32, ROWS, WIDTH})};

typedef enum { ZIPF, MULTIPLES, ONE_POPULAR } skew;

static int64_t draw_id(uint64_t *state, skew kind, int ranks) {
    if (kind == ZIPF) /* id k comes in proportion to 1 / (k + 1) */
        return (int64_t)pow(ROWS + 1, (double)random_below(state, 1 << 30) / (1 << 30)) - 1;
    if (kind == MULTIPLES)
        return random_below(state, ROWS / ranks) * ranks;
    return random_below(state, 10) < 8 ? 7 : random_below(state, ROWS);
}

typedef struct {
    int64_t sent, received, touched;
} load;

/* Of a pass and its finish. */
static load load_of(table_model *model, batch *batches) {
    const gw_counters before = site_counters(&model->site);
    tables_pass(model, model->ranks, batches);
    tables_finish(model);
    const gw_counters after = site_counters(&model->site);
    gw_tensor *shard;
    OK(gw_accumulator_shard(model->accumulator, 0, &shard));
    const load own = {after.bytes_sent - before.bytes_sent,
                      after.bytes_received - before.bytes_received,
                      tensor_info(shard).elements / WIDTH};
    RELEASE(shard);
    tables_clear(model, 0);
    batches_free(model->ranks, batches);
    return own;
}

static void expect_near_the_mean(test_rank *self, const char *what, int64_t own) {
    int64_t all[MOST_RANKS], total = 0;
    rank_exchange(self, &own, sizeof own, all);
    for (int rank = 0; rank < self->ranks; rank++)
        total += all[rank];
    EXPECT_THAT(total > 0 && (double)(own * self->ranks) <= 1.2 * (double)total,
                "this rank has %ld of all %ld %s", (long)own, (long)total, what);
}

RANK_TEST(skewed_ids_load_all_owners_alike, .ranks = {4}) {
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, TABLE);
    uint64_t state = 1;
    for (int round = 0; round < 6; round++) {
        const int64_t each = round % 2 ? 8 : 1;
        expect_note("skew %d, bags of %ld", round / 2, (long)each);
        batch batches[MOST_RANKS];
        for (int rank = 0; rank < self->ranks; rank++) {
            batches[rank] = batch_even(&state, TABLE.forms[0],
                                       each > 1 ? GW_POOL_SUM : GW_POOL_NONE, IDS / each, each);
            batches[rank].rank = rank;
            for (int64_t at = 0; at < IDS; at++)
                batches[rank].ids[at] = draw_id(&state, round / 2, self->ranks);
        }
        const load own = load_of(&model, batches);
        expect_near_the_mean(self, "bytes received", own.received);
        expect_near_the_mean(self, "bytes sent", own.sent);
        expect_near_the_mean(self, "rows", own.touched);
    }
    tables_free(&model);
}

/* The first needs a slot for each bag, and the second one for each id. */
RANK_TEST(long_bags_and_repeated_ids_cost_far_less_than_a_row_each, .ranks = {3}) {
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, TABLE);
    uint64_t state = 2;
    for (int repeats = 0; repeats < 2; repeats++) {
        batch batches[MOST_RANKS];
        for (int rank = 0; rank < self->ranks; rank++) {
            batches[rank] = repeats ? batch_even(&state, TABLE.forms[0], GW_POOL_NONE, IDS, 1)
                                    : batch_even(&state, TABLE.forms[0], GW_POOL_SUM, 16, IDS / 16);
            batches[rank].rank = rank;
            for (int64_t at = 0; repeats && at < IDS; at++)
                batches[rank].ids[at] %= 100;
        }
        const int64_t sent = load_of(&model, batches).sent;
        EXPECT_THAT(sent > 0 && sent < IDS * WIDTH * (int64_t)sizeof(float) / 8,
                    "both passes sent %ld bytes", (long)sent);
    }
    tables_free(&model);
}
