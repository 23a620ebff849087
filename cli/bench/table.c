/* Times a workload over a range of sizes, and prints its table. */
#include "cli/bench/workload.h"

#include "cli/commands.h"

#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP = 2, FEWEST_RUNS = 5, MOST_RUNS = 1000, BYTES_FOR_EACH_SIZE = 64 << 20 };

static int compare_seconds(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static gw_status combine(gw_group *world, void *data, gw_dtype dtype, int64_t count,
                         gw_reduction reduction) {
    gw_tensor *tensor;
    TRY(gw_tensor_wrap(data, dtype, 1, &count, NULL, NULL, &tensor));
    const gw_status status = gw_all_reduce(world, tensor, reduction, GW_STREAM_NONE, NULL);
    if (status == GW_OK) /* a failure's message must stand; the process then ends */
        gw_release(tensor);
    return status;
}

/* The median over the runs of the slowest rank's time. */
static gw_status time_runs(trial *t, int64_t bytes, double *median) {
    double seconds[MOST_RUNS];
    int64_t count = BYTES_FOR_EACH_SIZE / bytes;
    count = count < FEWEST_RUNS ? FEWEST_RUNS : count > MOST_RUNS ? MOST_RUNS : count;
    for (; t->runs < WARM_UP + count; t->runs++) {
        t->work->refill(t);
        TRY(gw_barrier(t->world, NULL));
        const double start = now();
        TRY(t->work->run(t));
        if (t->runs >= WARM_UP)
            seconds[t->runs - WARM_UP] = now() - start;
    }
    TRY(combine(t->world, seconds, GW_FLOAT64, count, GW_MAX));
    qsort(seconds, (size_t)count, sizeof *seconds, compare_seconds);
    *median = seconds[count / 2];
    return GW_OK;
}

static int64_t element_bytes(const workload *work) {
    return work->dtype == GW_FLOAT32 ? 4 : 2;
}

static gw_status print_row(trial *t, results *found) {
    const workload *work = t->work;
    const int64_t bytes = t->elements * element_bytes(work);
    double seconds;
    TRY(work->prepare(t));
    TRY(time_runs(t, bytes, &seconds));
    int64_t wrong_here = work->count_wrong(t);
    TRY(combine(t->world, &wrong_here, GW_INT64, 1, GW_SUM));
    found->wrong += wrong_here;
    const double bandwidth = (double)bytes / seconds / 1e9;
    const double bus = work->bus_shares ? work->bus_shares * (t->ranks - 1.0) / t->ranks : 1;
    if (found->rows)
        found->is_incomplete |=
            json_array_append_new(
                found->rows,
                json_pack("{ss sI sI ss sf sf sf sI}", "name", work->name, "bytes",
                          (json_int_t)bytes, "elements", (json_int_t)t->elements, "dtype",
                          work->dtype == GW_FLOAT32 ? "float32" : "bfloat16", "seconds", seconds,
                          "bytes_per_second", 1e9 * bandwidth, "bus_bytes_per_second",
                          1e9 * bandwidth * bus, "wrong", (json_int_t)wrong_here)) != 0;
    else if (t->rank == 0)
        printf("%13lld %12lld %9s %12.2f %8.2f %8.2f %7lld\n", (long long)bytes,
               (long long)t->elements, work->dtype == GW_FLOAT32 ? "float" : "bfloat16",
               seconds * 1e6, bandwidth, bandwidth * bus, (long long)wrong_here);
    fflush(stdout);
    void *handles[] = {t->optimizer, t->reducer, t->parameters, t->sparse,
                       t->indices,   t->output,  t->input};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
        gw_release(handles[i]);
    return GW_OK;
}

gw_status print_table(gw_context *context, gw_group *world, const workload *work, size_range sizes,
                      results *found) {
    trial blank = {.work = work, .context = context, .world = world};
    TRY(gw_group_rank(world, &blank.rank));
    TRY(gw_group_size(world, &blank.ranks));
    if (blank.rank == 0 && !found->rows)
        printf("#\n# %s: %s\n"
               "#        size        count      type         time    algbw    busbw  #wrong\n"
               "#         (B)   (elements)                   (us)   (GB/s)   (GB/s)\n",
               work->name, work->about);
    const int64_t granule = element_bytes(work) * blank.ranks;
    for (int64_t bytes = sizes.first_bytes; bytes <= sizes.last_bytes; bytes *= sizes.factor) {
        trial t = blank;
        t.elements = (bytes + granule - 1) / granule * t.ranks;
        TRY(print_row(&t, found));
    }
    return GW_OK;
}
