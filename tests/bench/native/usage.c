/* Prints what rank 0 uses: bytes sent in an all-reduce of BYTES, then CPU time while idle. */
#include "must.h"

#include <time.h>

static int64_t bytes_sent(const gw_context *context) {
    gw_counters counters = {.size = sizeof counters};
    must(gw_context_counters(context, &counters));
    return counters.bytes_sent;
}

int main(int argc, char **argv) {
    const int64_t count = argc == 2 ? strtoll(argv[1], NULL, 10) / (int64_t)sizeof(float) : 0;
    if (count < 1) {
        fprintf(stderr, "usage: usage BYTES\n");
        return 2;
    }
    gw_context *context;
    gw_group *world;
    gw_tensor *tensor;
    gw_request *request;
    int32_t rank;
    must(gw_context_create(NULL, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, &rank));
    must(gw_tensor_create(GW_FLOAT32, 1, &count, &tensor));
    const int64_t before = bytes_sent(context);
    must(gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    must(gw_request_wait(request, GW_UNTIL_DONE));
    const int64_t sent = bytes_sent(context) - before;

    const clock_t start = clock();
    nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
    if (rank == 0)
        printf("sent: %lld\nidle: %g\n", (long long)sent,
               (double)(clock() - start) / CLOCKS_PER_SEC);
    must(gw_context_close(context));
    return 0;
}
