#include "core/checkpoint/export.h"

gw_saved_info gwi_reader_info(const gw_checkpoint_reader *reader) {
    (void)reader;
    return (gw_saved_info){0};
}
gw_status gwi_reader_value_key(const gw_checkpoint_reader *reader, int32_t index,
                               const char **key) {
    (void)reader, (void)index, (void)key;
    return GW_ERROR_UNSUPPORTED;
}
gw_status gwi_reader_verify(gw_checkpoint_reader *reader) {
    (void)reader;
    return GW_ERROR_UNSUPPORTED;
}
gw_status gwi_reader_export(gw_checkpoint_reader *reader, const char *path,
                            const gw_export_options *options) {
    (void)reader, (void)path, (void)options;
    return GW_ERROR_UNSUPPORTED;
}
