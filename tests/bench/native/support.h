/* What the benchmark programs share. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WARM_UP = 2 };

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Random 16-bit integers, so that a sum of up to 256 is exact in any order. */
static inline float element(int stream, int64_t index) {
    uint64_t bits = ((uint64_t)index * 4096 + (uint64_t)stream) * 0x9e3779b97f4a7c15U;
    return (float)(int32_t)(((bits ^ (bits >> 29)) * 0xbf58476d1ce4e5b9U) >> 48);
}

static inline void *zeros(int64_t count, size_t size) {
    void *memory = calloc((size_t)count, size);
    if (!memory) {
        perror("calloc");
        exit(1);
    }
    return memory;
}

static inline void print_samples(const double *seconds, long count) {
    printf("seconds:");
    for (long i = 0; i < count; i++)
        printf(" %.9f", seconds[i]);
    printf("\n");
}
