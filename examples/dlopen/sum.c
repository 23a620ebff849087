/*
 * Sums an array over the ranks, with a library that it opens at run time. It is C++ too.
 *
 *     cc sum.c $(pkg-config --cflags gradwire) -ldl -o sum
 *     gradwire run -n 2 ./sum [/path/to/libgradwire.so.0]
 */
#include <gradwire_dlopen.h>

#include <stdio.h>
#include <stdlib.h>

static gw_functions gw;

static void check(gw_status status) {
    if (status == GW_OK)
        return;
    fprintf(stderr, "sum: %s\n", gw.last_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (gw_dlopen(argc > 1 ? argv[1] : NULL, &gw) != GW_OK) {
        fprintf(stderr, "sum: %s\n", gw.dlopen_error);
        return 1;
    }
    gw_context *context;
    gw_group *world;
    gw_context_info job;
    job.size = sizeof job;
    check(gw.context_create(NULL, &context));
    check(gw.context_describe(context, &job));
    check(gw.context_world(context, &world));

    double values[] = {job.rank + 1.0, 10.0 * (job.rank + 1)};
    const int64_t count = 2;
    gw_tensor *tensor;
    check(gw.tensor_wrap(values, GW_FLOAT64, 1, &count, NULL, NULL, &tensor));
    check(gw.all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, NULL));
    printf("rank %d: sums %g %g\n", job.rank, values[0], values[1]);

    check(gw.release(tensor));
    check(gw.release(world));
    check(gw.release(context));
    return 0;
}
