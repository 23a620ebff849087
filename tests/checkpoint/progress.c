/* Slow saves and loads say how far they are, but only to a terminal. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/files.h"
#include "tests/support/tensors.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each rank works alone. Under gradwire run, a variable says that a pipe leads to a terminal. */
enum { TO_A_FILE, TO_A_TERMINAL, THROUGH_THE_LAUNCHER };

static void outlast_the_quiet(void) {
    usleep(2100000);
}

/* Gives a descriptor from which this process's standard error can be read. */
static int capture(int way, const test_path *folder) {
    test_path path = path_in(folder, "log");
    const int terminal = way == TO_A_TERMINAL ? posix_openpt(O_RDWR | O_NOCTTY) : -1;
    if (way == TO_A_TERMINAL)
        EXPECT(terminal >= 0 && unlockpt(terminal) == 0 &&
               ptsname_r(terminal, path.text, sizeof path.text) == 0);
    stderr_to(&path);
    EXPECT((way == THROUGH_THE_LAUNCHER ? setenv("GRADWIRE_TERMINAL", "1", 1)
                                        : unsetenv("GRADWIRE_TERMINAL")) == 0);
    return way == TO_A_TERMINAL ? terminal : open(path.text, O_RDONLY);
}

static void expect_progress(int way, int source, const char *doing, const test_path *folder) {
    char said[8192] = "", last[600];
    EXPECT(fputs("end", stderr) >= 0);
    for (size_t size = 0; size < 3 || strcmp(said + size - 3, "end") != 0;) {
        const ssize_t got = read(source, said + size, sizeof said - 1 - size);
        EXPECT(got > 0);
        size += (size_t)got;
    }
    (void)snprintf(last, sizeof last, "gradwire: %s %s: 100%%", doing, folder->text);
    const char *at = strstr(said, last);
    EXPECT_THAT(way == TO_A_FILE ? strcmp(said, "end") == 0 : at && !strstr(at + 1, "gradwire:"),
                "it said: %s", said);
}

RANK_TEST(progress_is_shown_only_on_a_terminal_and_ends_at_100, .ranks = {3}, .shm_only = true) {
    const test_path folder = folder_create(NULL);
    const int source = capture(self->rank, &folder);
    gw_group *alone;
    gw_checkpoint *checkpoints[2];
    gw_tensor *tensors[2];
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    for (int i = 0; i < 2; i++) {
        tensors[i] = tensor_zeros(GW_UINT8, INTS((3 + i) << 20));
        OK(gw_checkpoint_create(alone, &checkpoints[i]));
        OK(gw_checkpoint_add_tensor(checkpoints[i], "rows", tensors[i]));
    }
    calls_watch(3, outlast_the_quiet);
    OK(gw_checkpoint_save(checkpoints[0], folder.text));
    EXPECT(calls_stop());
    expect_progress(self->rank, source, "saving", &folder);

    /* The file has less than the tensor. The slow call is among the last reads. */
    OK(gw_checkpoint_allow_new_rows(checkpoints[1]));
    calls_watch_looks(-1, NULL);
    OK(gw_checkpoint_load(checkpoints[1], folder.text));
    calls_watch_looks((long)strlen(calls_log()) - 3, outlast_the_quiet);
    OK(gw_checkpoint_load(checkpoints[1], folder.text));
    EXPECT(calls_stop());
    expect_progress(self->rank, source, "loading", &folder);
    close(source);
    RELEASE(checkpoints[0], checkpoints[1], tensors[0], tensors[1], alone);
    folder_remove(NULL, &folder);
}
