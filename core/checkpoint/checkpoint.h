/* What belongs in a checkpoint. docs/formats.md has the format. */
#pragma once

#include "core/checkpoint/contents.h"

extern const gwi_kind gwi_checkpoint_kind;

struct gw_checkpoint {
    gwi_object object;
    gw_group *group;
    gwi_source *sources;
    size_t source_count;
    gwi_block source_memory;
    gwi_dict keys; /* those that the sources had when they were added */
    /*
     * A load gives every rank the values of all, which go stale on the ranks that never set them.
     * So they are kept apart, and yield to those that any rank has set since.
     */
    json_t *set_values, *loaded_values;
    bool allows_new_rows;
};

/* What a numbered save leaves of those before it. With a `keep` of 0, all. */
typedef struct {
    int64_t number;
    int32_t keep;
} gwi_retention;

gw_status gwi_checkpoint_create(gw_group *group, gw_checkpoint **checkpoint);
gw_status gwi_checkpoint_add(gw_checkpoint *checkpoint, const char *prefix, void *handle);
gw_status gwi_checkpoint_add_named(gw_checkpoint *checkpoint, const char *prefix,
                                   gw_optimizer *optimizer, int32_t count,
                                   const char *const *names);
gw_status gwi_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key, const char *value);
const char *gwi_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key);

/* With a `request`, in the background. */
gw_status gwi_checkpoint_save(gw_checkpoint *checkpoint, const char *path, gwi_retention retention,
                              gw_request **request);
gw_status gwi_checkpoint_load(gw_checkpoint *checkpoint, const char *path);
gw_status gwi_checkpoint_read(gw_checkpoint *checkpoint, gw_checkpoint_reader *reader);
