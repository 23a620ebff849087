/* What belongs in a checkpoint. docs/checkpoints.md has the format. */
#ifndef GWI_CHECKPOINT_H
#define GWI_CHECKPOINT_H

#include "core/checkpoint/array.h"
#include "core/checkpoint/json.h"
#include "core/optimizer/optimizer.h"

extern const gwi_kind gwi_checkpoint_kind;

/* Something that was added. It is read at each save and load, since it may have grown or moved. */
typedef struct {
    char *prefix;       /* for a tensor, its key */
    gwi_object *handle; /* a parameter list, an optimizer or a tensor */
    char **names;       /* by index in an optimizer's list, or null for the list's own */
    int32_t name_count;
} gwi_source;

struct gw_checkpoint {
    gwi_object object;
    gw_group *group;
    gwi_source *sources;
    size_t source_count;
    gwi_block source_memory;
    json_t *keys; /* those that the sources had when they were added */
    /*
     * A load gives every rank the values of all, which go stale on the ranks that never set them.
     * So they are kept apart, and yield to those that any rank has set since.
     */
    json_t *set_values, *loaded_values;
};

gw_status gwi_checkpoint_create(gw_group *group, gw_checkpoint **checkpoint);
gw_status gwi_checkpoint_add(gw_checkpoint *checkpoint, const char *prefix, void *handle);
gw_status gwi_checkpoint_add_named(gw_checkpoint *checkpoint, const char *prefix,
                                   gw_optimizer *optimizer, int32_t count,
                                   const char *const *names);
gw_status gwi_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key, const char *value);
const char *gwi_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key);

gw_status gwi_checkpoint_save(gw_checkpoint *checkpoint, const char *path);
gw_status gwi_checkpoint_load(gw_checkpoint *checkpoint, const char *path);
gw_status gwi_checkpoint_read(gw_checkpoint *checkpoint, gw_checkpoint_reader *reader);

/* Null if it is something else. */
static inline gw_optimizer *gwi_source_optimizer(const gwi_source *source) {
    return source->handle->kind == &gwi_optimizer_kind ? (gw_optimizer *)source->handle : NULL;
}

/* The name under which an optimizer saves a parameter of its list, or null if it does not. */
const char *gwi_source_member(const gwi_source *source, int32_t index);

/* The arrays of some sources as they are now. Start from zeros, and free it even on failure. */
typedef struct {
    gwi_array *items;
    size_t count;
    gwi_block memory;
    json_t *by_key; /* each one's index; it owns the keys */
} gwi_arrays;

gw_status gwi_arrays_list(const gwi_source *sources, size_t count, gwi_arrays *arrays);
const gwi_array *gwi_arrays_find(const gwi_arrays *arrays, const char *key);
void gwi_arrays_free(gwi_arrays *arrays);

#endif
