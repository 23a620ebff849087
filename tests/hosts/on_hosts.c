/*
 * on_hosts COUNT COMMAND...: runs a command on the first of some new hosts, which end with it.
 * From there, tests/hosts/remote reaches the others.
 * TEST_LINK may hold the three numbers of a network_link, such as "0.01 0.002 0.001".
 */
#include "tests/support/network.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Starts a process that stays on a host, and puts its id in the variable named like the host. */
static void keep(int host) {
    int ready[2];
    const pid_t keeper = pipe(ready) == 0 ? fork() : -1;
    if (keeper == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || !network_enter(host) || write(ready[1], "", 1) != 1)
            err(EXIT_FAILURE, "cannot enter host %d", host);
        for (;;)
            pause();
    }
    if (keeper < 0 || close(ready[1]) || read(ready[0], &(char){0}, 1) != 1 || close(ready[0]))
        errx(EXIT_FAILURE, "cannot keep host %d", host);
    char name[16], id[16];
    (void)snprintf(name, sizeof name, "host%d", host);
    (void)snprintf(id, sizeof id, "%d", (int)keeper);
    setenv(name, id, 1);
}

int main(int count, char **words) {
    const int hosts = count > 2 ? (int)strtol(words[1], NULL, 10) : 0;
    if (hosts < 1 || hosts > MOST_HOSTS)
        errx(2, "usage: on_hosts COUNT COMMAND...");
    char *numbers = getenv("TEST_LINK") ?: "";
    network_link link;
    link.delay = strtod(numbers, &numbers);
    link.jitter = strtod(numbers, &numbers);
    link.loss = strtod(numbers, NULL);
    if (!network_create_with(hosts, link))
        err(EXIT_FAILURE, "cannot make hosts");
    for (int host = 0; host < hosts; host++)
        keep(host);
    if (network_enter(0))
        execvp(words[2], words + 2);
    err(EXIT_FAILURE, "cannot run %s on host 0", words[2]);
}
