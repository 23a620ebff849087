/* How far a communicator's NCCL work has got, and whether an abort has spoilt any of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * In pinned memory, so that a host reads it without calling CUDA, and a kernel without the host.
 * Each field is the number of an operation, counted from 1.
 */
typedef struct {
    uint64_t finished; /* the device writes it behind each one */
    uint64_t verified; /* the last that a host saw finished while no rank had failed */
    uint64_t valid;    /* the last whose result counts: UINT64_MAX until an abort is coming */
} gwi_launch_progress;

/* One operation. With a null `progress` it is none, or did not go through NCCL. */
typedef struct {
    gwi_launch_progress *progress;
    uint64_t number;
} gwi_launch_mark;

typedef struct {
    char *data;
    size_t bytes;
} gwi_output;

static inline uint64_t gwi_launches_read(const uint64_t *field) {
    return __atomic_load_n(field, __ATOMIC_ACQUIRE);
}

static inline void gwi_launches_verify(gwi_launch_progress *progress, uint64_t number) {
    for (uint64_t known = gwi_launches_read(&progress->verified); known < number;)
        if (__atomic_compare_exchange_n(&progress->verified, &known, number, false,
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            break;
}

static inline bool gwi_launch_is_spoilt(gwi_launch_mark mark) {
    return mark.progress && gwi_launches_read(&mark.progress->valid) < mark.number;
}
