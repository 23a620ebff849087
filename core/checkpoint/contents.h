/* The arrays that a rank has added to a checkpoint, as they are at one save or load. */
#pragma once

#include "core/checkpoint/array.h"
#include "core/checkpoint/dict.h"
#include "core/checkpoint/json.h"
#include "core/optimizer/slices.h"

/* A parameter's name, and the "@rank" and number that follow if it is local. */
enum { GWI_LONGEST_SAVED_NAME = GW_MAX_NAME + sizeof "@rank4095" - 1 };

/* Something that was added. It is read at each save and load, since it may have grown or moved. */
typedef struct {
    char *prefix;       /* for a tensor, its key */
    gwi_object *handle; /* a parameter list, an optimizer or a tensor */
    json_t *names;      /* strings by index in an optimizer's list, empty if left out; or null */
} gwi_source;

/* Null if it is something else. */
static inline gw_optimizer *gwi_source_optimizer(const gwi_source *source) {
    return source->handle->kind == &gwi_optimizer_kind ? (gw_optimizer *)source->handle : NULL;
}

/* The name under which an optimizer saves a parameter of its list, empty if it does not. */
gwi_key gwi_source_member(const gwi_source *source, int32_t index);
/* Adds a row to `keys` for each array of source `number`. Refuses a key that is there already. */
gw_status gwi_source_list(const gwi_source *source, size_t number, gwi_dict *keys);

/* Start from zeros, and free it even on failure. An array is known by the number of its row. */
typedef struct {
    const gwi_source *sources;
    gwi_dict keys;
    gwi_buffer block; /* GWI_SCRATCH_BYTES */
    gwi_buffer checksums;
} gwi_contents;

gw_status gwi_contents_list(const gwi_source *sources, size_t count, gwi_contents *contents);
void gwi_contents_free(gwi_contents *contents);

/* Where an array comes from. */
typedef struct {
    size_t source;
    const gwi_parameter *parameter; /* null for a plain tensor */
    gw_optimizer *optimizer;        /* null unless it is state; if so, the rest is set too */
    int32_t index;
    gwi_state_slice slice;

    /* If ranks may hold slices of it: those ranks, and how it is cut, in its own elements. */
    const gw_group *owners;
    gwi_shard_spec shards;
} gwi_origin;

gwi_origin gwi_contents_origin(const gwi_contents *contents, uint32_t number);
gwi_array gwi_contents_array(const gwi_contents *contents, uint32_t number);
/* Of each block of gwi_array_stored(). They are computed once, and valid until the next call. */
gw_status gwi_contents_checksums(gwi_contents *contents, uint32_t number, gwi_bytes *checksums);

/* The memory of an array. */
typedef struct {
    const gwi_device *device;
    uintptr_t begin, end;
    uint32_t number;
} gwi_span;

/* Fills `spans` for the arrays that are not empty, by device, then address, then number. */
gw_status gwi_contents_spans(const gwi_contents *contents, gwi_buffer *spans);

/*
 * Optimizer state that still has its initial value, as that of a frozen parameter does, is not
 * saved, and the pages that were never touched stay so.
 */
/* Whether an array is state that never stepped, and this rank's slice of it is as it began. */
gw_status gwi_state_is_initial(const gwi_contents *contents, uint32_t number, bool *initial);
/* Gives this rank's slice of a state array the initial value under its group's present rule. */
gw_status gwi_state_reset(const gwi_contents *contents, uint32_t number);
