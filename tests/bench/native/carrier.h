/* What round_trip.c times: one implementation is linked in. Each call exits on failure. */
#pragma once

#include <stdint.h>

/* Joins a job of two ranks, in which `outgoing` is what this one sends. Returns its rank. */
int carrier_open(float *outgoing, int64_t count);
void carrier_barrier(void);
void carrier_send(void);
/* The result is valid until the next call. */
const float *carrier_receive(void);
void carrier_close(void);
