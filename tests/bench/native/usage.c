/*
 * Prints what rank 0 uses: for an all-reduce and an all-gather of BYTES, for a
 * barrier, and then while idle.
 */
#include "must.h"

#include <time.h>

static gw_counters counted(const gw_context *context) {
    gw_counters counters = {.size = sizeof counters};
    must(gw_context_counters(context, &counters));
    return counters;
}

int main(int argc, char **argv) {
    const int64_t count = argc == 2 ? strtoll(argv[1], NULL, 10) / (int64_t)sizeof(float) : 0;
    if (count < 1) {
        fprintf(stderr, "usage: usage BYTES\n");
        return 2;
    }
    gw_context *context;
    gw_group *world;
    gw_tensor *tensor, *part;
    gw_request *request;
    gw_context_info job = {.size = sizeof job};
    must(gw_context_create(NULL, &context));
    must(gw_context_describe(context, &job));
    must(gw_context_world(context, &world));
    must(gw_tensor_create(GW_FLOAT32, 1, &count, &tensor));
    must(gw_tensor_create(GW_FLOAT32, 1, &(int64_t){count / job.ranks}, &part));
    const gw_counters started = counted(context);
    must(gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    must(gw_request_wait(request, GW_UNTIL_DONE));
    const gw_counters reduced = counted(context);
    must(gw_all_gather(world, part, tensor, 0, NULL, GW_STREAM_NONE, NULL));
    const gw_counters gathered = counted(context);
    must(gw_barrier(world, NULL));
    const gw_counters met = counted(context);

    const clock_t start = clock();
    nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
    if (job.rank == 0)
        printf("all_reduce: %lld\nall_gather: %lld\nmessages: %lld\nconnections: %lld\nidle: %g\n",
               (long long)(reduced.bytes_sent - started.bytes_sent),
               (long long)(gathered.bytes_sent - reduced.bytes_sent),
               (long long)(met.messages_sent - gathered.messages_sent), (long long)met.connections,
               (double)(clock() - start) / CLOCKS_PER_SEC);
    must(gw_context_close(context));
    return 0;
}
