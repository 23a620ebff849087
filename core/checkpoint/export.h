/* Writes a checkpoint's whole weights as plain safetensors files, with Hugging Face's names. */
#pragma once

#include "core/checkpoint/reader.h"

gw_status gwi_reader_export(gw_checkpoint_reader *reader, const char *path,
                            const gw_export_options *options);
