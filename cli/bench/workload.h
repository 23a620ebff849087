/* A piece of work that gradwire bench times at one size after another. */
#pragma once

#include <gradwire.h>
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const gw_status status_ = (call);                                                          \
        if (status_ != GW_OK)                                                                      \
            return status_;                                                                        \
    } while (0)

/* A workload at one size. Handles that are not null are released when it ends. */
typedef struct {
    const struct workload *work;
    gw_context *context;
    gw_group *world;
    int rank, ranks;
    int64_t elements; /* a multiple of the ranks */
    int64_t runs;     /* so far */
    gw_tensor *input, *output, *indices, *sparse;
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
} trial;

typedef struct workload {
    const char *name, *about;
    gw_dtype dtype;
    /* Each rank's link carries this many times (ranks - 1) / ranks of the size; 0: all of it. */
    int bus_shares;
    int needs; /* flags that `prepare` reads */
    gw_status (*prepare)(trial *);
    void (*refill)(trial *); /* before each run and not timed, as a backward pass would */
    gw_status (*run)(trial *);
    int64_t (*count_wrong)(const trial *);
    float (*expected)(const trial *, int64_t index); /* of the result, if count_wrong needs it */
} workload;

/* Each ends with a null name. */
extern const workload collective_workloads[], step_workloads[];

static inline gw_tensor_info describe(const gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    gw_tensor_describe(tensor, &info);
    return info;
}

typedef struct {
    int64_t first_bytes, last_bytes, factor;
} size_range;

typedef struct {
    int64_t wrong;        /* elements that came out wrong, on any rank */
    json_t *rows, *links; /* for --json, which are then added to instead of printed */
    bool is_incomplete;   /* memory ran out for one of those */
} results;

/* Collective; rank 0 prints. */
gw_status print_table(gw_context *context, gw_group *world, const workload *work, size_range sizes,
                      results *found);
/* The same for the links between hosts, each of which carries `bytes`. */
gw_status print_link_table(const gw_context_info *job, gw_group *world, int64_t bytes,
                           results *found);
