/* A job on one host is closed to other machines and to other users. */
#include "tests/support/heaps.h"
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { OTHER_USER = 65534 };

/* From now on, opening any socket but a Unix one kills this process, however briefly it is held. */
static void forbid_network_sockets(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_UNIX, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) ==
           0);
}

RANK_TEST(a_job_on_one_host_opens_no_port, .placements = {"00"}, .unjoined = true) {
    setenv("RANK", self->rank ? "1" : "0", 1);
    setenv("WORLD_SIZE", "2", 1);
    setenv("GRADWIRE_SECRET", self->options.secret, 1);
    const char *rendezvous = self->options.rendezvous;
    OK(gw_context_options_init(&self->options, sizeof self->options));
    forbid_network_sockets();
    for (int pass = 0; pass < 3; pass++) {
        rank_join(self);
        trial_run(self->context, self->world,
                  (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, .count = 100000});
        rank_leave(self);
        /* What is left over from a larger job changes nothing. */
        setenv("GRADWIRE_RENDEZVOUS", rendezvous, 1);
        setenv("LOCAL_WORLD_SIZE", pass == 0 ? "2" : "", 1);
        setenv("SLURM_STEP_NUM_TASKS", "2", 1);
        setenv("SLURM_STEP_NUM_NODES", pass == 0 ? "" : "1", 1);
    }
}

/* The name on which rank 0 waits. On the test's own host, it is the only one. */
static socklen_t find_listener(struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    for (;; usleep(1000)) {
        FILE *sockets = fopen("/proc/net/unix", "re");
        EXPECT(sockets);
        char line[256], flags[16] = "";
        bool found = false;
        while (!found && fgets(line, sizeof line, sockets))
            found = sscanf(line, "%*s %*s %*s %15s %*s %*s %*s @%100s", flags,
                           address->sun_path + 1) == 2 &&
                    strcmp(flags, "00010000") == 0; /* listening */
        (void)fclose(sockets);
        if (found)
            return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                               strlen(address->sun_path + 1));
    }
}

static bool is_answered(void) {
    struct sockaddr_un address;
    const socklen_t size = find_listener(&address);
    const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    EXPECT(connect(connection, (struct sockaddr *)&address, size) == 0);
    const bool answered = recv(connection, &(char){0}, 1, 0) > 0;
    close(connection);
    return answered;
}

static void become(uid_t user) {
    EXPECT_THAT(seteuid(user) == 0, "this test needs root, to act as a second user: %m");
}

/* Returns how many heaps this process holds. */
static int expect_heaps_closed_to_others(void) {
    const test_heaps heaps = heaps_find();
    for (int i = 0; i < heaps.count; i++) {
        /* A process may always look at its own descriptors, so only the heap's mode refuses. */
        become(OTHER_USER);
        EXPECT(open(heaps.paths[i], O_RDONLY) < 0 && errno == EACCES);
        become(0);
    }
    return heaps.count;
}

RANK_TEST(another_user_can_neither_join_nor_open_memory, .placements = {"00"}, .unjoined = true) {
    self->options.rendezvous = NULL;
    if (self->rank == 1) {
        EXPECT(is_answered());
        become(OTHER_USER);
        EXPECT(!is_answered());
        become(0);
    }
    rank_join(self);
    EXPECT_EQUAL(expect_heaps_closed_to_others(), self->ranks);
}
