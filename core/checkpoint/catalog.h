/*
 * The catalog: a manifest in memory, as a dictionary. A save merges one from all ranks and writes
 * it out, and a load reads it back.
 */
#pragma once

#include "core/checkpoint/array.h"
#include "core/checkpoint/dict.h"
#include "core/collective/shard_spec.h"

/* The kinds of row. */
enum {
    GWI_TENSOR_ROW,    /* a gwi_catalog_entry */
    GWI_SHARDS_ROW,    /* for each rank of a sharded optimizer, the int32_t file of its slices */
    GWI_OPTIMIZER_ROW, /* by prefix: JSON text of its loss scale and groups */
    GWI_MEMBER_ROW,    /* by gwi_member_key(): JSON text of its group, steps and kinds of state */
    GWI_VALUE_ROW,     /* the text */
    GWI_PIECES_ROW,    /* format 1 and plain files: a tensor's array of gwi_file_piece */
    GWI_CHECKSUMS_ROW, /* format 1: the digits of those pieces */
    GWI_FOREIGN_ROW,   /* plain files: a tensor of a type that we lack, and that type's name */
    GWI_CATALOG_KINDS
};

/* How a tensor is stored. */
typedef enum {
    GWI_IN_ONE_FILE,
    GWI_IN_SLICES,
    GWI_IN_PIECES, /* format 1 lists each, and a plain file has one */
    GWI_AS_ALIAS,  /* it has the bytes of an earlier tensor */
    GWI_NOT_STORED /* in a save: state that has its initial value */
} gwi_storing;

enum { GWI_NO_FILE = -1 };

/* In a save, `file` is the rank that writes it. In a load, it is an index into "files". */
typedef struct {
    uint8_t storing, dimensions;
    bool strided, is_state;
    bool interleaved; /* over the ranks of its slices */
    gw_dtype dtype;
    int32_t file;
    uint32_t row;         /* that of its shards, or of the tensor that it is an alias of */
    int32_t ranks, first; /* as in gwi_shard_spec, with `granule` */
    size_t granule;

    /* In a save only. */
    uint64_t digest; /* of its contents */
    uint64_t tie;    /* unless 0, tensors with the same one may have the same contents */
    bool may_differ, initial;

    int64_t shape[]; /* followed by the strides if `strided`; otherwise it is row-major */
} gwi_catalog_entry;

static inline gwi_catalog_entry *gwi_row_entry(const gwi_row *row) {
    return (gwi_catalog_entry *)row->payload;
}

/* Adds an entry of `fields`, with the type, shape and strides of `whole`. */
gw_status gwi_catalog_add_tensor(gwi_dict *catalog, const char *key,
                                 const gwi_catalog_entry *fields, const gw_tensor *whole);
/* Adds the value that the JSON string `text` has. */
gw_status gwi_catalog_add_value(gwi_dict *catalog, const char *key, gwi_bytes text);
/* All of the tensor, in the order in which it is stored. */
gwi_range gwi_entry_range(const gwi_catalog_entry *entry);
bool gwi_entry_same_shape(const gwi_catalog_entry *a, const gwi_catalog_entry *b);
/* The same type, shape and strides. */
bool gwi_entry_same_layout(const gwi_catalog_entry *a, const gwi_catalog_entry *b);

/* A prefix and a name, apart by a byte that UTF-8 never has. */
gwi_key gwi_member_key(const char *prefix, const char *name);
/* The row of a member's optimizer. Also gives the member's name. */
const gwi_row *gwi_member_optimizer(const gwi_dict *catalog, const gwi_row *member,
                                    const char **name);

/* Steps, from null to null, through the tensors that have bytes of their own, in file order. */
const gwi_row *gwi_catalog_next_stored(const gwi_dict *catalog, const gwi_row *previous);

/* Elements [begin, end) of a tensor, in a file. */
typedef struct {
    size_t begin, end, file;
    size_t offset;       /* from the end of the file's header */
    size_t checksums_at; /* in that header or, for GWI_IN_PIECES, in the catalog's rows */
} gwi_file_piece;

/*
 * Steps through those tensors of a manifest that has been read, and finds each one's pieces. Format
 * 2 lists no offsets: pieces lie end to end in that order, and so do their checksums.
 */
typedef struct {
    const gwi_dict *catalog; /* set this, and start the rest from zeros */
    const gwi_row *tensor;
    gwi_buffer pieces; /* the tensor's: gwi_file_piece */
    gw_status status;  /* to be checked once gwi_piece_walk_next() has returned false */
    struct gwi_file_position *positions;
} gwi_piece_walk;

bool gwi_piece_walk_next(gwi_piece_walk *walk);
void gwi_piece_walk_end(gwi_piece_walk *walk);
