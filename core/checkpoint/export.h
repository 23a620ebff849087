#pragma once

#include "core/checkpoint/reader.h"

gw_saved_info gwi_reader_info(const gw_checkpoint_reader *reader);
gw_status gwi_reader_value_key(const gw_checkpoint_reader *reader, int32_t index, const char **key);
gw_status gwi_reader_verify(gw_checkpoint_reader *reader);
gw_status gwi_reader_export(gw_checkpoint_reader *reader, const char *path,
                            const gw_export_options *options);
