#include "api/arguments.h"

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/export.h"
#include "core/checkpoint/series.h"

static const gw_export_options export_defaults = {.max_file_bytes = 5000000000};

gw_status gw_checkpoint_create(gw_group *group, gw_checkpoint **checkpoint) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(checkpoint);
    return gwi_checkpoint_create(group, checkpoint);
}

gw_status gw_checkpoint_add_parameters(gw_checkpoint *checkpoint, const char *prefix,
                                       gw_parameters *parameters) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(prefix);
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_checkpoint_add(checkpoint, prefix, parameters);
}

gw_status gw_checkpoint_add_optimizer(gw_checkpoint *checkpoint, const char *prefix,
                                      gw_optimizer *optimizer) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(prefix);
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_checkpoint_add(checkpoint, prefix, optimizer);
}

gw_status gw_checkpoint_add_optimizer_as(gw_checkpoint *checkpoint, const char *prefix,
                                         gw_optimizer *optimizer, int32_t count,
                                         const char *const *names) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(prefix);
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE_ARRAY(names, count);
    return gwi_checkpoint_add_named(checkpoint, prefix, optimizer, count, names);
}

gw_status gw_checkpoint_add_tensor(gw_checkpoint *checkpoint, const char *key, gw_tensor *tensor) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE_HANDLE(tensor, tensor);
    return gwi_checkpoint_add(checkpoint, key, tensor);
}

gw_status gw_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key, const char *value) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE(value);
    return gwi_checkpoint_set_value(checkpoint, key, value);
}

gw_status gw_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key,
                                  const char **value) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE(value);
    *value = gwi_checkpoint_get_value(checkpoint, key);
    return GW_OK;
}

gw_status gw_checkpoint_save(gw_checkpoint *checkpoint, const char *folder) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(folder);
    return gwi_checkpoint_save(checkpoint, folder, (gwi_retention){0}, NULL);
}

gw_status gw_checkpoint_save_in_background(gw_checkpoint *checkpoint, const char *folder,
                                           gw_request **request) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(folder);
    GWI_REQUIRE(request);
    return gwi_checkpoint_save(checkpoint, folder, (gwi_retention){0}, request);
}

gw_status gw_checkpoint_save_numbered(gw_checkpoint *checkpoint, const char *parent, int64_t number,
                                      int32_t keep, gw_request **request) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(parent);
    return gwi_series_save(checkpoint, parent, (gwi_retention){number, keep}, request);
}

gw_status gw_checkpoint_find_latest(gw_group *group, const char *parent, int64_t *number) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(parent);
    GWI_REQUIRE(number);
    return gwi_series_find_latest(group, parent, number);
}

gw_status gw_checkpoint_allow_new_rows(gw_checkpoint *checkpoint) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    checkpoint->allows_new_rows = true;
    return GW_OK;
}

gw_status gw_checkpoint_load(gw_checkpoint *checkpoint, const char *folder) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(folder);
    return gwi_checkpoint_load(checkpoint, folder);
}

gw_status gw_checkpoint_reader_create(gw_group *group, const char *folder,
                                      gw_checkpoint_reader **reader) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(folder);
    GWI_REQUIRE(reader);
    return gwi_reader_create(group, folder, &(double){0}, reader);
}

gw_status gw_checkpoint_reader_count(const gw_checkpoint_reader *reader, int32_t *count) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(count);
    *count = reader->tensor_count;
    return GW_OK;
}

gw_status gw_checkpoint_reader_describe(const gw_checkpoint_reader *reader,
                                        gw_checkpoint_reader_info *info) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(info);
    gw_checkpoint_reader_info known = gwi_reader_info(reader);
    return GWI_WRITE_STRUCT(info, info->size, &known, values);
}

gw_status gw_checkpoint_reader_value_key(const gw_checkpoint_reader *reader, int32_t index,
                                         const char **key) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(key);
    return gwi_reader_value_key(reader, index, key);
}

gw_status gw_checkpoint_reader_verify(gw_checkpoint_reader *reader) {
    GWI_REQUIRE_HANDLE(reader, reader);
    return gwi_reader_verify(reader);
}

gw_status gw_export_options_init(gw_export_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &export_defaults, dtype);
}

gw_status gw_checkpoint_reader_export(gw_checkpoint_reader *reader, const char *folder,
                                      const gw_export_options *options) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(folder);
    gw_export_options known = export_defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, dtype));
    return gwi_reader_export(reader, folder, &known);
}

gw_status gw_checkpoint_reader_get(const gw_checkpoint_reader *reader, int32_t index,
                                   gw_saved_tensor *tensor) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(tensor);
    if (index < 0 || index >= reader->tensor_count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "index is %d, but the checkpoint has %d tensors", index,
                        reader->tensor_count);
    gw_saved_tensor known = gwi_reader_describe(reader, index);
    return GWI_WRITE_STRUCT(tensor, tensor->size, &known, is_state);
}

gw_status gw_checkpoint_reader_get_value(const gw_checkpoint_reader *reader, const char *key,
                                         const char **value) {
    GWI_REQUIRE_HANDLE(reader, reader);
    GWI_REQUIRE(key);
    GWI_REQUIRE(value);
    *value = gwi_reader_get_value(reader, key);
    return GW_OK;
}

gw_status gw_checkpoint_read(gw_checkpoint *checkpoint, gw_checkpoint_reader *reader) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE_HANDLE(reader, reader);
    return gwi_checkpoint_read(checkpoint, reader);
}
