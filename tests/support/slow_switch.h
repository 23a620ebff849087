/* A switch in a process of its own, that delays and drops packets on any kernel that has taps. */
#pragma once

#include <stdbool.h>

enum { MOST_HOSTS = 8 };

/* Of each direction. Zeros are a perfect link. */
typedef struct {
    double delay, jitter; /* seconds; a packet takes up to `jitter` longer, but overtakes none */
    double loss;          /* the share of packets */
} network_link;

/* Makes eth0 in this process's network namespace. Returns its other end, or -1. */
int slow_switch_make_port(void);
/* Port n must have the address 02:00:00:00:00:0n. Returns the process, which dies with this one. */
int slow_switch_start(int count, const int *ports, network_link link);
