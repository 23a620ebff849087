/* One rank of a job that a real launcher started. It prints what it and its peers add up to. */
#include "gradwire.h"

#include <stdio.h>

int main(void) {
    gw_context *context = NULL;
    gw_group *world = NULL;
    gw_tensor *tensor = NULL;
    gw_context_info info = {.size = sizeof info};
    int32_t sum = 0;
    int failed = gw_context_create(NULL, &context) || gw_context_describe(context, &info) ||
                 gw_context_world(context, &world) ||
                 gw_tensor_wrap(&sum, GW_INT32, 0, NULL, NULL, NULL, &tensor);
    sum = 1 << info.rank;
    failed = failed || gw_all_reduce(world, tensor, GW_SUM, GW_STREAM_NONE, NULL);
    if (failed)
        (void)fprintf(stderr, "%s\n", gw_last_error());
    else
        printf("%d/%d %s %d\n", info.rank, info.ranks, info.transport, sum);
    gw_release(tensor);
    gw_release(world);
    gw_release(context);
    return failed;
}
