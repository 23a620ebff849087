#include "tests/support/slow_switch.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

typedef struct packet {
    STAILQ_ENTRY(packet) next;
    double due;
    size_t bytes;
    unsigned char data[1 << 16];
} packet;

static STAILQ_HEAD(, packet) travelling = STAILQ_HEAD_INITIALIZER(travelling),
                             spare = STAILQ_HEAD_INITIALIZER(spare);

int slow_switch_make_port(void) {
    struct ifreq request = {.ifr_name = "eth0", .ifr_flags = IFF_TAP | IFF_NO_PI};
    const int port = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return port >= 0 && ioctl(port, TUNSETIFF, &request) == 0 ? port : -1;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool take(int port, network_link link) {
    packet *next = STAILQ_FIRST(&spare);
    if (next)
        STAILQ_REMOVE_HEAD(&spare, next);
    else if (!(next = malloc(sizeof *next)))
        abort();
    const ssize_t bytes = read(port, next->data, sizeof next->data);
    next->bytes = (size_t)bytes;
    next->due = now() + link.delay + link.jitter * drand48();
    if (bytes > 0 && drand48() >= link.loss)
        STAILQ_INSERT_TAIL(&travelling, next, next);
    else
        STAILQ_INSERT_HEAD(&spare, next, next);
    return bytes > 0;
}

/* Returns the seconds until the next packet is due. */
static double deliver(int count, const int *ports) {
    for (packet *next; (next = STAILQ_FIRST(&travelling));) {
        const double left = next->due - now();
        if (left > 0)
            return left < 0.5 ? left : 0.5;
        const struct ether_header *header = (const struct ether_header *)next->data;
        const bool is_for_all = header->ether_dhost[0] & 1;
        for (int port = 0; port < count; port++)
            if (is_for_all ? port != header->ether_shost[5] : port == header->ether_dhost[5])
                (void)!write(ports[port], next->data, next->bytes);
        STAILQ_REMOVE_HEAD(&travelling, next);
        STAILQ_INSERT_HEAD(&spare, next, next);
    }
    return 0.5;
}

int slow_switch_start(int count, const int *ports, network_link link) {
    const pid_t process = fork();
    if (process)
        return process;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct pollfd waits[MOST_HOSTS];
    for (int port = 0; port < count; port++)
        waits[port] = (struct pollfd){ports[port], .events = POLLIN};
    for (;;) {
        const struct timespec longest = {.tv_nsec = (long)(1e9 * deliver(count, ports))};
        (void)ppoll(waits, (nfds_t)count, &longest, NULL);
        for (int port = 0; port < count; port++)
            while (waits[port].revents && take(ports[port], link))
                ;
    }
}
