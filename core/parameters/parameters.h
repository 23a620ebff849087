/* The named parameters of a model, and the gradient that each has now. */
#pragma once

#include "core/parameters/sharding.h"

extern const gwi_kind gwi_parameters_kind;

/* How much of the average over the ranks a gradient holds. */
typedef enum {
    GWI_REPLICATED,  /* all of it */
    GWI_PARTIAL,     /* none: it is this rank's term, and nothing is going to average it */
    GWI_UNSUMMED,    /* none: a sharded step will sum its shard from all ranks' buckets */
    GWI_SHARDED,     /* this rank's shard */
    GWI_STALE_SHARD, /* a shard by a spec that no longer holds */
    GWI_SHARD_ALONE, /* this rank's shard, and it has no memory for the rest */
    GWI_ACCUMULATED  /* all of it, in the widened type, in the single copy of an accumulator */
} gwi_placement;

/*
 * The host's copy of some elements of a gradient on a device, made during the backward pass. The
 * caller may change a gradient before the step, so it counts only while the fingerprint matches.
 */
typedef struct {
    char *data; /* pinned, and the reducer's; null if there is no copy */
    gwi_interval range;
    const uint64_t *fingerprint;
} gwi_host_copy;

/* Other folders read it, and change it through the functions below. */
typedef struct {
    const char *name;
    gw_tensor *tensor;     /* as added: the type, shape and strides */
    void *weights;         /* where they are now; compact, so walk them in storage order */
    gw_sharding *sharding; /* that they lie in, or null; retained */
    bool is_scattered;     /* there, so `weights` is only this rank's shard */
    const gwi_sharded_tensor *table; /* of that sharding, if it is one */
    gw_layout gradient_layout;
    uint64_t digest;      /* of this parameter's description and all earlier ones */
    gw_group *holders;    /* if it is tied: the ranks, in several stages, that each have a copy */
    bool local;           /* each rank has one of its own, and no copy */
    bool has_bucket;      /* the list's reducer averages it */
    bool has_accumulator; /* which averages it instead */

    bool has_gradient;
    bool known_equal;     /* the caller has placed it as GW_REPLICATED */
    void *dense_gradient; /* laid out as the weights */
    gw_tensor *gradient;  /* the handle, unless it was bound by address; read sparse rows from it */
    gwi_placement placement;
    double gradient_scale; /* for each rank's term, if GWI_UNSUMMED */

    atomic_int sharders; /* optimizers that have taken over its reduction, and what is scattered */
    gwi_shard_spec shards; /* theirs */
    atomic_int offloaders; /* optimizers that update it on the host, though it is on a device */
    gwi_host_copy host_copy;
} gwi_parameter;

struct gw_parameters {
    gwi_object object;
    gw_group *group;
    const gwi_device *device; /* the one GPU that any of its parameters are on, or null */
    gwi_parameter *items;     /* moves when the list grows */
    int count, committed;
    gw_dtype wire_dtype; /* as in gwi_arithmetic */
    gwi_block item_memory;
    void *by_name;        /* a tsearch() tree, which owns the names */
    struct gwi_tie *ties; /* the first, an object that holds the next */
    int reduced;          /* how many it had when its reducer was made; 0 if there is none */
    /* Through NCCL, a window ends before its sums are there, and an abort can still spoil them. */
    gwi_launch_mark last_reduction;
    gw_group *reducing;      /* the group of that mark, if it is set */
    atomic_bool window_open; /* their gradients are being reduced, and must not be read */
};

gw_status gwi_parameters_create(gw_group *group, gw_parameters **parameters);
gw_status gwi_parameters_add(gw_parameters *list, const char *name, gw_tensor *weights,
                             gw_layout gradient_layout, bool local, int32_t *index);
gw_status gwi_parameters_add_sharded(gw_parameters *list, const char *name, gw_sharding *sharding,
                                     int32_t tensor, gw_layout gradient_layout, int32_t *index);
gw_status gwi_parameters_set_wire_dtype(gw_parameters *list, gw_dtype dtype);
gw_status gwi_parameters_commit(gw_parameters *list);
/* The index, or -1. */
int gwi_parameters_find(const gw_parameters *list, const char *name);
gw_status gwi_parameters_tie(gw_parameters *list, int32_t index, gw_group *holders);
gw_status gwi_parameters_sum_tied(gw_parameters *list, gw_stream stream);
gw_status gwi_parameters_broadcast(gw_parameters *list, int root, gw_stream stream,
                                   gw_request **request);

/* Entry `position` of a caller's indices, where null means 0, 1, 2 and so on. */
static inline int32_t gwi_index_at(const int32_t *indices, int32_t position) {
    return indices ? indices[position] : position;
}

/* Says where a parameter's weights are now, and finds out whether they are fully sharded. */
void gwi_parameter_set_weights(const gw_parameters *list, gwi_parameter *parameter, void *weights);
/* Points a job at this rank's shard of them, which starts at element `begin`, for writing. */
void gwi_parameter_locate_shard(const gwi_parameter *parameter, size_t begin, gwi_update_job *job);
/* The ranks that hold one copy of its sharded weights, gradient or state between them. */
static inline gw_group *gwi_parameter_owners(const gw_parameters *list,
                                             const gwi_parameter *parameter) {
    return parameter->sharding ? parameter->sharding->owners : list->group;
}
/* Where its gradients are computed, which offloaded weights are not kept. */
static inline const gwi_device *gwi_parameter_computed_on(const gwi_parameter *parameter) {
    return parameter->sharding ? parameter->sharding->device : parameter->tensor->device;
}
/* Fails if this rank has written to a single copy of weights, and not committed that. */
gw_status gwi_parameters_require_unwritten(const gw_parameters *list);
/* gwi_sharding_settle() for the list's scattered weights. */
gw_status gwi_parameters_settle(const gw_parameters *list, gw_stream stream);

/* Checks that `count` indices all name committed parameters. */
gw_status gwi_parameters_check_indices(const gw_parameters *list, int32_t count,
                                       const int32_t *indices);
/* Fails while the reducer's window is open. `action` is such as "step". */
gw_status gwi_parameters_require_settled(const gw_parameters *list, const char *action);

/* The gradients depend on all that `group` has launched through NCCL so far; with null, on none. */
void gwi_parameters_note_reduction(gw_parameters *list, gw_group *group);
/* Fails if the last window's sums are known to be spoilt. */
gw_status gwi_parameters_check_reduction(const gw_parameters *list);

/* Checks the place, layout, type, shape and strides of a gradient, but not its rows. */
gw_status gwi_parameter_check_gradient(const gwi_parameter *parameter, const gw_tensor *gradient);
/* Checks that a sparse gradient's rows are in range. Those on a device wait until they are used. */
gw_status gwi_parameter_check_rows(const gwi_parameter *parameter, const gw_tensor *gradient);
/* Fails if the gradient is not the whole average. */
gw_status gwi_parameter_require_replicated(const gwi_parameter *parameter);
/* Retains `gradient`; null means none. */
void gwi_parameter_set_gradient(gwi_parameter *parameter, gw_tensor *gradient);

/* The same for a reducer's result. `scale` is for each rank's term, if it is GWI_UNSUMMED. */
void gwi_parameter_set_reduced(gwi_parameter *parameter, gw_tensor *gradient,
                               gwi_placement placement, double scale, gwi_host_copy host_copy);
/* A step has replaced this rank's shard of a GWI_UNSUMMED gradient with the average. */
void gwi_parameter_set_summed(gwi_parameter *parameter);
void gwi_parameter_drop_host_copy(gwi_parameter *parameter);

/* Whether the list's reducer averages it. From then on, only the reducer gives it gradients. */
void gwi_parameter_set_has_bucket(gwi_parameter *parameter, bool has_bucket);
/* The same for an accumulator. */
void gwi_parameter_set_has_accumulator(gwi_parameter *parameter, bool has_accumulator);
/* An optimizer takes a parameter on, with a `change` of 1, or lets it go, with -1. */
void gwi_parameter_count_optimizer(gwi_parameter *parameter, int change,
                                   const gwi_shard_spec *shards_or_null, bool offloads);

/* What a caller gives for some parameters. Any of the three arrays may be null. */
typedef struct {
    void *const *weights;
    gw_tensor *const *tensors; /* a gradient is its tensor, else its address, else none */
    void *const *addresses;
    const gw_placement *placement; /* null if the caller has not said */
} gwi_binding;

gw_status gwi_parameters_bind(gw_parameters *list, int32_t count, const int32_t *indices,
                              gwi_binding given);
gw_status gwi_parameters_gradient(gw_parameters *list, int32_t index, gw_tensor **gradient);

gw_status gwi_parameters_checksums(const gw_parameters *list, int32_t count, const int32_t *indices,
                                   uint64_t sample, gw_stream stream, uint64_t *weights,
                                   uint64_t *gradients);
