/* One rank's entry in an exchange between all pairs of ranks. */
#pragma once

#include <stddef.h>

/* What goes to and comes from one rank. */
typedef struct {
    const char *send;
    char *receive;
    size_t send_bytes, receive_bytes;
} gwi_route;
