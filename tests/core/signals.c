/* The library's threads leave signals to the caller's, except the faults that they cause. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Zero for a thread that is not the library's. */
static uint64_t blocked_in(const char *status_path) {
    FILE *status = fopen(status_path, "re");
    if (!status)
        return 0;
    uint64_t blocked = 0;
    bool ours = false;
    for (char line[256]; fgets(line, sizeof line, status);) {
        ours |= strncmp(line, "Name:\tgw-", strlen("Name:\tgw-")) == 0;
        if (ours && strncmp(line, "SigBlk:", strlen("SigBlk:")) == 0)
            blocked = strtoull(line + strlen("SigBlk:"), NULL, 16);
    }
    fclose(status);
    return blocked;
}

static uint64_t bit(int signal) {
    return UINT64_C(1) << (signal - 1);
}

RANK_TEST(only_faults_reach_the_librarys_threads, .ranks = {2}) {
    gw_request *request = NULL;
    gw_tensor *tensor = NULL;
    OK(gw_tensor_create_shared(self->context, GW_FLOAT32, INTS(100000), &tensor));
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    /* A wait with a timeout leaves the work to the queue's thread, which so has started. */
    OK(gw_request_wait(request, 60));

    const uint64_t callers = bit(SIGINT) | bit(SIGTERM) | bit(SIGPIPE) | bit(SIGUSR1);
    const uint64_t faults = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL);
    glob_t threads;
    int seen = 0;
    EXPECT_EQUAL(glob("/proc/self/task/*/status", 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        const uint64_t blocked = blocked_in(threads.gl_pathv[i]);
        seen += (blocked & (callers | faults)) == callers;
        EXPECT(!blocked || (blocked & callers) == callers);
    }
    globfree(&threads);
    EXPECT(seen > 0);
    RELEASE(tensor, request);
}
