#include "core/checkpoint/plan.h"

#include <stdio.h>

#define ADVICE "ranks that add the same key must hold the same, so give each stage its own prefix"

struct gwi_held_piece {
    const char *key;
    json_t *tensor, *entry; /* in the manifest */
    json_t *holders;        /* ranks; the piece owns this */
    size_t begin, end, element_bytes, arrival;
    bool tied;
    json_t *twin; /* the entry of a tied piece with the same bytes, which is written instead */
    size_t writer;
};

gw_status gwi_plan_start(gwi_plan *plan) {
    GWI_TRY(gwi_manifest_create(&plan->manifest));
    GWI_TRY(gwi_json_made(plan->loaded_values = json_object()));
    return gwi_json_made(plan->known = json_object());
}

void gwi_plan_free(gwi_plan *plan) {
    for (size_t i = 0; i < plan->piece_count; i++)
        json_decref(plan->pieces[i].holders);
    gwi_block_free(&plan->piece_memory);
    json_decref(plan->known);
    json_decref(plan->loaded_values);
    json_decref(plan->manifest.root);
}

static bool same_field(const json_t *a, const json_t *b, const char *field) {
    const json_t *left = json_object_get(a, field), *right = json_object_get(b, field);
    return left == right || json_equal(left, right);
}

static gw_status refuse(const char *kind, const char *key, const char *how, const json_t *rank) {
    return GWI_FAIL(GW_ERROR_MISMATCH, "%s \"%.200s\" %s on rank %d than on a lower rank: " ADVICE,
                    kind, key, how, (int)json_integer_value(rank));
}

static gw_status add_piece(gwi_plan *plan, const char *identity, gwi_held_piece piece,
                           json_t *rank) {
    GWI_TRY(gwi_block_grow(&plan->piece_memory, plan->piece_count + 1, sizeof piece,
                           plan->piece_count * sizeof piece, "a checkpoint's plan"));
    plan->pieces = plan->piece_memory.data;
    piece.arrival = plan->piece_count;
    /* The table keeps the entry alive until it joins its tensor, in order. */
    GWI_TRY(gwi_json_put(plan->known, identity,
                         json_pack("[IO]", (json_int_t)piece.arrival, piece.entry)));
    GWI_TRY(gwi_json_made(piece.holders = json_pack("[O]", rank)));
    plan->pieces[plan->piece_count++] = piece;
    return GW_OK;
}

static gw_status merge_tensor(gwi_plan *plan, const char *key, json_t *offered, json_t *rank) {
    const char *dtype;
    json_t *shape, *strides = NULL, *entry = NULL, *tensors = plan->manifest.tensors;
    int tied, may_differ;
    GWI_TRY(gwi_json_read(offered, "{ss so sb sb s?o s?o}", "dtype", &dtype, "shape", &shape,
                          "tied", &tied, "may_differ", &may_differ, "strides", &strides, "piece",
                          &entry));
    if (!json_object_get(tensors, key))
        GWI_TRY(gwi_json_put(tensors, key, json_pack("{ss sO}", "dtype", dtype, "shape", shape)));
    void *place = json_object_iter_at(tensors, key);
    json_t *tensor = json_object_iter_value(place);
    if (!same_field(tensor, offered, "dtype") || !same_field(tensor, offered, "shape"))
        return refuse("tensor", key, "has another type or shape", rank);
    if (!entry)
        return GW_OK;
    if (!json_object_get(tensor, "pieces")) {
        if (strides)
            GWI_TRY(gwi_json_put(tensor, "strides", json_incref(strides)));
        GWI_TRY(gwi_json_put(tensor, "pieces", json_array()));
    }
    if (!same_field(tensor, offered, "strides"))
        return refuse("tensor", key, "is sliced in another order", rank);

    json_int_t begin, end;
    GWI_TRY(gwi_json_read(entry, "{sI sI}", "begin", &begin, "end", &end));
    gwi_key identity;
    snprintf(identity.text, sizeof identity.text, "%lld %lld %s", (long long)begin, (long long)end,
             key);
    const json_t *index = json_array_get(json_object_get(plan->known, identity.text), 0);
    if (!index) {
        const gwi_held_piece piece = {.key = json_object_iter_key(place),
                                      .tensor = tensor,
                                      .entry = entry,
                                      .begin = (size_t)begin,
                                      .end = (size_t)end,
                                      .element_bytes = gwi_dtype_size(gwi_safetensors_dtype(dtype)),
                                      .tied = tied};
        return add_piece(plan, identity.text, piece, rank);
    }
    const gwi_held_piece *first = &plan->pieces[json_integer_value(index)];
    if (same_field(first->entry, entry, "checksums"))
        return gwi_json_append(first->holders, json_incref(rank));
    return may_differ ? GW_OK : refuse("tensor", key, "has other contents", rank);
}

static gw_status merge_equal(json_t *merged, json_t *offered, const char *kind, json_t *rank) {
    const char *key;
    json_t *value;
    json_object_foreach(offered, key, value) {
        const json_t *earlier = json_object_get(merged, key);
        if (!earlier)
            GWI_TRY(gwi_json_put(merged, key, json_incref(value)));
        else if (!json_equal(earlier, value))
            return refuse(kind, key, "has other contents", rank);
    }
    return GW_OK;
}

static gw_status add_missing(json_t *merged, json_t *values) {
    const char *key;
    json_t *value;
    json_object_foreach(values, key, value) {
        if (!json_object_get(merged, key))
            GWI_TRY(gwi_json_put(merged, key, json_incref(value)));
    }
    return GW_OK;
}

static gw_status merge_offer(gwi_plan *plan, json_t *offer, json_t *rank) {
    GWI_TRY(gwi_json_made(rank));
    json_t *tensors, *optimizers, *values, *loaded_values, *tensor;
    GWI_TRY(gwi_json_read(offer, "{so so so so}", "tensors", &tensors, "optimizers", &optimizers,
                          "values", &values, "loaded_values", &loaded_values));
    const char *key;
    json_object_foreach(tensors, key, tensor) {
        GWI_TRY(merge_tensor(plan, key, tensor, rank));
    }
    GWI_TRY(merge_equal(plan->manifest.optimizers, optimizers, "optimizer", rank));
    GWI_TRY(merge_equal(plan->manifest.values, values, "value", rank));
    return add_missing(plan->loaded_values, loaded_values);
}

gw_status gwi_plan_merge(void *plan, int rank, gwi_bytes offer) {
    json_t *parsed;
    GWI_TRY(gwi_json_parse(offer, "a rank's part of the manifest", &parsed));
    json_t *number = json_integer(rank);
    const gw_status status = merge_offer(plan, parsed, number);
    json_decref(number);
    json_decref(parsed);
    return status;
}

static size_t piece_bytes(const gwi_held_piece *piece) {
    return (piece->end - piece->begin) * piece->element_bytes;
}

/* Defines a comparison of pieces by `measure`, ascending, and then by arrival. */
#define ORDER(name, measure)                                                                       \
    static int name(const void *left, const void *right) {                                         \
        const gwi_held_piece *piece = left, *first = left, *second = right;                        \
        const size_t a = (measure), b = (piece = right, (measure));                                \
        return a != b ? (a > b) - (a < b)                                                          \
                      : (first->arrival > second->arrival) - (first->arrival < second->arrival);   \
    }

ORDER(earliest_first, piece->begin)
ORDER(largest_first, SIZE_MAX - piece_bytes(piece))
ORDER(widest_first, SIZE_MAX - piece->element_bytes)

static void sort(gwi_plan *plan, int (*order)(const void *, const void *)) {
    if (plan->piece_count)
        qsort(plan->pieces, plan->piece_count, sizeof *plan->pieces, order);
}

/* Tied copies are known by their checksums, so that copies that have drifted are both kept. */
static void find_twins(gwi_plan *plan) {
    for (size_t i = 0; i < plan->piece_count; i++) {
        gwi_held_piece *piece = &plan->pieces[i];
        for (size_t j = i; piece->tied && j-- > 0;) {
            const gwi_held_piece *other = &plan->pieces[j];
            if (piece_bytes(other) != piece_bytes(piece))
                break;
            if (other->tied && other->begin == piece->begin &&
                same_field(other->tensor, piece->tensor, "dtype") &&
                same_field(other->entry, piece->entry, "checksums"))
                piece->twin = other->entry;
        }
    }
}

typedef struct {
    size_t load, written, file;
    bool writes;
} writer;

/* Each piece, from the largest down, goes to the holder that has the least to write so far. */
static void choose_writers(gwi_plan *plan, writer *writers) {
    for (size_t i = 0; i < plan->piece_count; i++) {
        gwi_held_piece *piece = &plan->pieces[i];
        if (piece->twin)
            continue;
        for (size_t j = 0; j < json_array_size(piece->holders); j++) {
            const size_t rank = (size_t)json_integer_value(json_array_get(piece->holders, j));
            if (j == 0 || writers[rank].load < writers[piece->writer].load)
                piece->writer = rank;
        }
        writers[piece->writer].load += piece_bytes(piece);
        writers[piece->writer].writes = true;
    }
}

static gw_status place_pieces(gwi_plan *plan, int ranks, writer *writers, json_t *orders) {
    sort(plan, largest_first);
    find_twins(plan);
    choose_writers(plan, writers);
    for (size_t rank = 0, files = 0; rank < (size_t)ranks; files += writers[rank++].writes) {
        writers[rank].file = files;
        GWI_TRY(gwi_json_append(orders, json_array()));
    }
    /* A file may have no gaps, so this order is what keeps every tensor aligned. */
    sort(plan, widest_first);
    for (size_t i = 0; i < plan->piece_count; i++) {
        const gwi_held_piece *piece = &plan->pieces[i];
        if (piece->twin) {
            if (json_object_update(piece->entry, piece->twin) != 0)
                return gwi_json_made(NULL);
            continue;
        }
        writer *chosen = &writers[piece->writer];
        GWI_TRY(gwi_json_put(piece->entry, "file", json_integer((json_int_t)chosen->file)));
        GWI_TRY(gwi_json_put(piece->entry, "offset", json_integer((json_int_t)chosen->written)));
        GWI_TRY(gwi_json_append(json_array_get(orders, piece->writer), json_string(piece->key)));
        chosen->written += piece_bytes(piece);
    }
    return GW_OK;
}

gw_status gwi_plan_finish(gwi_plan *plan, int ranks, json_t *orders) {
    GWI_TRY(add_missing(plan->manifest.values, plan->loaded_values));
    sort(plan, earliest_first);
    for (size_t i = 0; i < plan->piece_count; i++)
        GWI_TRY(gwi_json_append(json_object_get(plan->pieces[i].tensor, "pieces"),
                                json_incref(plan->pieces[i].entry)));
    writer *writers = gwi_allocate((size_t)ranks, sizeof *writers, "a checkpoint's plan");
    if (!writers)
        return GW_ERROR_MEMORY;
    const gw_status status = place_pieces(plan, ranks, writers, orders);
    free(writers);
    return status;
}
