/* One rank's entry in an exchange between all pairs of ranks. */
#ifndef GWI_ROUTE_H
#define GWI_ROUTE_H

#include <stddef.h>

/* What goes to and comes from one rank. */
typedef struct {
    const char *send;
    char *receive;
    size_t send_bytes, receive_bytes;
} gwi_route;

#endif
