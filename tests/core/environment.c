/* Other threads may read the environment at any time, so the library never writes to it. */
#include "tests/support/suite.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef GW_HAVE_UCX
TEST(loading_ucx_leaves_the_environment_and_signal_handlers_alone) {
    /* setenv() would replace this array with one of its own, which it later moves and frees. */
    static char entry[] = "UCX_NET_DEVICES=lo", *own[] = {entry, NULL};
    static const int signals[] = {SIGSEGV, SIGBUS, SIGHUP};
    struct sigaction before[COUNT(signals)], after;
    for (int i = 0; i < COUNT(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    char **inherited = environ;
    environ = own;
    gw_backend_info ucx = {.size = sizeof ucx};
    const gw_status status = gw_backend_describe(1, &ucx);
    char **left = environ;
    environ = inherited;

    OK(status);
    EXPECT_THAT(ucx.available, "%s", ucx.detail);
    EXPECT(left == own && own[0] == entry && !own[1]);
    for (int i = 0; i < COUNT(signals); i++) {
        sigaction(signals[i], NULL, &after);
        EXPECT(after.sa_handler == before[i].sa_handler);
    }
}
#endif
