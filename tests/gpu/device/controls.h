/* What the test device offers beyond a real one. It exports these as TEST_DEVICE_CONTROLS. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEST_DEVICE_CONTROLS "test_device"

/* For all cards of this process. Memory counts as freed once the call to free it is made. */
typedef struct {
    int64_t bytes, peak_bytes, pinned_bytes;
    int64_t streams, events;                               /* that exist now */
    int64_t allocations, launches, copies, waits, queries; /* calls so far */
    int64_t copied_bytes;
    int64_t contexts;   /* a bit for each card that has one */
    int64_t host_waits; /* calls that block, and polls of an event that was pending just before */
    int64_t mappings;   /* allocations for which a pool had to ask the driver */
} test_device_counts;

typedef struct {
    test_device_counts (*counts)(void);
    void (*reset_peak)(void);
    /* Runs `body` in order on the stream's own thread, where device memory can be touched. */
    bool (*enqueue)(int card, int64_t stream, void (*body)(void *user), void *user);
    /* The card that has all of this range in one live allocation, or -1. */
    int (*owner)(const void *address, size_t bytes);

    /* Sabotage. The n-th call from now is meant, starting at 1; 0 is none and -1 is every one. */
    void (*drop_wait)(int64_t nth);       /* a stream does not wait for an event */
    void (*report_early)(int64_t nth);    /* an event that is pending is said to be reached */
    void (*fail_allocation)(int64_t nth); /* of device or pinned memory */
    /* From now on every call fails, as after a kernel's fault. */
    void (*break_down)(void);

    /* For a stand-in of a framework. */
    void (*select)(int card);
    int64_t (*new_stream)(int card);
    void (*delay)(int card, int64_t stream, int microseconds);
    void (*finish)(int card, int64_t stream);
    void *(*allocate)(int card, int64_t stream, size_t bytes);
    void (*free)(int card, int64_t stream, void *memory);
    void (*open_memory)(bool open); /* to the calling thread */

    /* Waits for all streams and holds up other threads' calls, as a kernel's first use does. */
    void (*synchronize_with_lock)(void);

    /* Events, for that stand-in. The first gives a new one, recorded in the stream. */
    void *(*mark)(int card, int64_t stream);
    void (*wait)(int card, int64_t stream, void *event);
    bool (*is_reached)(void *event);
    void (*forget)(void *event);

    /* Waits for all streams, but lets other threads' calls go on. */
    void (*finish_all)(void);
} test_device_controls;
