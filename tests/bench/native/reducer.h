/* What all_reduce.c times: one implementation is linked in. Each call exits on failure. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Joins the job and returns the buffer that reducer_sum() reduces. */
float *reducer_open(int64_t count, bool shared, int *rank, int *ranks);
void reducer_barrier(void);
void reducer_sum(void);
void reducer_close(void);
