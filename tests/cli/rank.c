/*
 * A rank for the command's tests: rank WAY. Rank 1 fails in that way, and then outlives the
 * first of the others, which exit with 3 on any error.
 */
#include <gradwire.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *way;
static gw_context *context;
static gw_group *world;

static bool is(const char *name) {
    return strcmp(way, name) == 0;
}

static void must(gw_status status) {
    if (status != GW_OK)
        exit(3);
}

static gw_status sum(gw_group *group, int64_t *value) {
    gw_tensor *tensor;
    must(gw_tensor_wrap(value, GW_INT64, 1, &(int64_t){1}, NULL, NULL, &tensor));
    const gw_status status = gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL);
    gw_release(tensor);
    return status;
}

static void outlive(int64_t process) {
    while (kill((pid_t)process, 0) == 0) /* until the launcher has reaped it */
        usleep(2000);
}

static int fail(int64_t other) {
    if (is("signal"))
        raise(SIGKILL);
    if (is("hang"))
        pause();
    if (is("abort") || is("linger") || is("abort-signal"))
        must(gw_context_abort(context, "a test"));
    if (is("leave") || is("finish")) {
        gw_release(world);
        gw_release(context);
    }
    if (is("mismatch"))
        must(sum(world, &other));
    outlive(other);
    if (is("stall") || is("chain") || is("linger"))
        pause();
    if (is("wake"))
        (void)gw_barrier(world, NULL);
    if (is("abort-signal"))
        raise(SIGKILL);
    return is("finish") ? 0 : 7;
}

/* Rank 1 aborts and all go on. Then rank 0 fails by itself. */
static int recover(int rank) {
    if (rank == 1)
        must(gw_group_abort(world, "a test"));
    gw_group *survivors;
    if (gw_barrier(world, NULL) != GW_ERROR_ABORTED)
        return 4;
    must(gw_group_shrink(world, &survivors));
    must(gw_barrier(survivors, NULL));
    if (rank > 0)
        must(gw_barrier(survivors, NULL));
    return 9;
}

int main(int argc, char **argv) {
    way = argc > 1 ? argv[1] : "";
    if (is("print")) {
        printf("early\n");
        return getchar() == EOF;
    }
    gw_context_options options;
    int32_t rank;
    must(gw_context_options_init(&options, sizeof options));
    const char *own = getenv("RANK");
    if (own && strcmp(own, "0") == 0 && (is("stall") || is("wake") || is("chain")))
        options.timeout = 2;
    must(gw_context_create(&options, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, &rank));
    int64_t first = rank == 0 ? getpid() : 0;
    must(sum(world, &first));
    if (is("succeed"))
        return gw_context_close(context);
    if (is("recover"))
        return recover(rank);
    gw_group *group = world, *outer = NULL;
    if (is("chain")) { /* rank 0 waits for rank 2, and that for rank 1 */
        must(gw_group_split(world, rank == 1 ? -1 : 0, 0, &outer));
        must(gw_group_split(world, rank == 0 ? -1 : 0, 0, &group));
    }
    if (rank == 1)
        return fail(first);
    must(gw_barrier(group ? group : outer, NULL));
    return 0;
}
