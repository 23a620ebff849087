/*
 * An optimizer step on a device: measure, decide, update. Each launch is for all tensors, which
 * a table in device memory describes, and none needs the host to know what the last has found.
 * They give the bits of gwi_kernels, and follow the rules of kernels/device.h.
 */
#pragma once

#include "kernels/decision.h"
#include "kernels/device.h"
#include "kernels/packed.h"

/* One tensor, as in gwi_update_job. One that has no rows of its own is a single long row. */
typedef struct {
    const void *gradient;
    void *weights, *master, *state[GWI_MOST_ARRAYS];
    void *packed;
    const int64_t *indices;
    size_t rows, width, first_row, place;
    gwi_interleaving order;
    int32_t index, group; /* its places in `steps` and `rules` */
    gwi_formula formula;
    uint8_t traits, dtype, gradient_dtype, planes;
    bool counts_in_norm;

    size_t first_block, first_tile; /* set by gwi_device_step_append() */
} gwi_device_part;

/*
 * What measuring adds to, and deciding leaves as zeros. Ranks sum theirs as 64-bit integers. So a
 * minimum over the ranks takes a word for each, which goes on behind this struct.
 */
typedef struct {
    gwi_exact_sum squares;
    uint32_t non_finite[2]; /* the complement of the lowest `index` with such a gradient, or 0 */
} gwi_device_tally;

GWI_ANYWHERE uint32_t *gwi_tally_words(gwi_device_tally *tally) {
    return (uint32_t *)(&tally->squares + 1);
}

static inline size_t gwi_tally_bytes(int ranks) {
    return sizeof(gwi_exact_sum) + (size_t)(ranks + 1) / 2 * sizeof(uint64_t);
}

/* What deciding leaves for the next step and for the report. */
typedef struct {
    gwi_scaler scaler;
    gwi_step_decision decision;
    int32_t non_finite;
    int64_t device_skips; /* all that the device has decided on so far */
} gwi_step_outcome;

/* What deciding leaves for the update of one part, in a form of the module's own. */
typedef struct {
    double room[11];
} gwi_device_terms;

/* All pointers are to device memory. Measuring needs only the fields up to `rank`. */
typedef struct {
    const gwi_device_part *parts;
    size_t count, common, packed, blocks, tiles;
    gwi_device_tally *tally;
    int32_t rank, ranks;

    gwi_launch_mark
        inputs[2]; /* the gradients' reduction and the norm's: if spoilt, it is a skip */
    bool decided;  /* by the host: deciding takes `host_outcome`, and not the tally */
    gwi_step_outcome host_outcome;
    gw_optimizer_options options;
    const gw_rule_options *rules;
    int64_t *steps;
    gwi_device_terms *terms; /* one for each part */
    gwi_step_outcome *outcome;
    float *loss_scale; /* may be null */
} gwi_device_step;

/* A thread takes a pack: 16 bytes of state. A block of threads takes a tile of packs or of rows. */
enum { GWI_PACK_BYTES = 16, GWI_TILE_PACKS = 1024, GWI_TILE_ROWS = 32 };

GWI_ANYWHERE size_t gwi_device_row_packs(const gwi_device_part *part) {
    const size_t vlen = GWI_PACK_BYTES / (part->dtype == GW_FLOAT64 ? 8 : 4);
    const size_t unit = part->packed ? (size_t)GWI_PACKED_BLOCK : vlen;
    return (part->width + unit - 1) / unit * (unit / vlen);
}

GWI_ANYWHERE size_t gwi_device_row_blocks(const gwi_device_part *part) {
    return (part->width + GWI_NORM_BLOCK - 1) / GWI_NORM_BLOCK;
}

/* These get a launch of their own, which needs fewer registers. */
GWI_ANYWHERE bool gwi_device_part_is_common(const gwi_device_part *part) {
    return gwi_is_plain_adam(part->formula) && part->dtype != GW_FLOAT64 && !part->packed;
}

/* Gives the host's copy of the table's next part its share of the work. */
static inline void gwi_device_step_append(gwi_device_step *step, gwi_device_part *part) {
    part->first_block = step->blocks;
    part->first_tile = step->tiles;
    step->count++;
    step->common += gwi_device_part_is_common(part);
    step->packed += part->packed != NULL;
    step->blocks += part->rows * gwi_device_row_blocks(part);
    step->tiles +=
        part->formula.body == GW_ROWWISE_ADAGRAD
            ? (part->rows + GWI_TILE_ROWS - 1) / GWI_TILE_ROWS
            : (part->rows * gwi_device_row_packs(part) + GWI_TILE_PACKS - 1) / GWI_TILE_PACKS;
}

/* What one launch of `write` carries. */
enum { GWI_WRITE_BYTES = 3968 };

typedef struct gwi_device_step_ops {
    /* Copies whole 8-byte words from any host memory, inside launches, so it never has to wait. */
    gw_status (*write)(gwi_stream stream, void *target, const void *source, size_t bytes);
    gw_status (*measure)(gwi_stream stream, const gwi_device_step *step);
    /* Reaches the decision, and unless that is a skip counts a step for each part. */
    gw_status (*decide)(gwi_stream stream, const gwi_device_step *step);
    /* Does nothing after a skip. */
    gw_status (*update)(gwi_stream stream, const gwi_device_step *step);
    /* GWI_REFRESH. */
    gw_status (*refresh)(gwi_stream stream, gw_dtype dtype, const void *weights, void *masters,
                         size_t elements);
} gwi_device_step_ops;
