/* Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit. */
/* clang-format off */
/*
 * Opens Gradwire at run time, for a program that must also start where it is not installed.
 * Link with -ldl in place of -lgradwire, and call gw.name(...) in place of gw_name(...):
 *
 *     gw_functions gw;
 *     if (gw_dlopen(NULL, &gw) != GW_OK)
 *         fprintf(stderr, "%s\n", gw.dlopen_error);
 *     else
 *         printf("%d\n", gw.version());
 */
#ifndef GRADWIRE_DLOPEN_H
#define GRADWIRE_DLOPEN_H

#include "gradwire.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/** Every function of gradwire.h. Its layout follows that header, so it is not part of the ABI. */
typedef struct gw_functions {
    __typeof__(gw_status_name) *status_name;
    __typeof__(gw_last_error) *last_error;
    __typeof__(gw_retain) *retain;
    __typeof__(gw_release) *release;
    __typeof__(gw_version) *version;
    __typeof__(gw_library_describe) *library_describe;
    __typeof__(gw_backend_describe) *backend_describe;
    __typeof__(gw_setting_describe) *setting_describe;
    __typeof__(gw_set_parallel_for) *set_parallel_for;
    __typeof__(gw_context_options_init) *context_options_init;
    __typeof__(gw_context_create) *context_create;
    __typeof__(gw_context_describe) *context_describe;
    __typeof__(gw_context_counters) *context_counters;
    __typeof__(gw_context_world) *context_world;
    __typeof__(gw_context_close) *context_close;
    __typeof__(gw_context_abort) *context_abort;
    __typeof__(gw_group_rank) *group_rank;
    __typeof__(gw_group_size) *group_size;
    __typeof__(gw_group_job_rank) *group_job_rank;
    __typeof__(gw_group_split) *group_split;
    __typeof__(gw_group_grid) *group_grid;
    __typeof__(gw_group_shrink) *group_shrink;
    __typeof__(gw_group_close) *group_close;
    __typeof__(gw_group_abort) *group_abort;
    __typeof__(gw_tensor_create) *tensor_create;
    __typeof__(gw_tensor_create_shared) *tensor_create_shared;
    __typeof__(gw_tensor_create_sparse) *tensor_create_sparse;
    __typeof__(gw_tensor_create_on) *tensor_create_on;
    __typeof__(gw_tensor_copy) *tensor_copy;
    __typeof__(gw_tensor_accumulate) *tensor_accumulate;
    __typeof__(gw_wrap_options_init) *wrap_options_init;
    __typeof__(gw_tensor_wrap) *tensor_wrap;
    __typeof__(gw_tensor_wrap_rows) *tensor_wrap_rows;
    __typeof__(gw_tensor_set_rows) *tensor_set_rows;
    __typeof__(gw_tensor_get_rows) *tensor_get_rows;
    __typeof__(gw_tensor_describe) *tensor_describe;
    __typeof__(gw_tensor_from_dlpack) *tensor_from_dlpack;
    __typeof__(gw_tensor_to_dlpack) *tensor_to_dlpack;
    __typeof__(gw_request_wait) *request_wait;
    __typeof__(gw_request_wait_stream) *request_wait_stream;
    __typeof__(gw_tensor_ready) *tensor_ready;
    __typeof__(gw_set_interrupt) *set_interrupt;
    __typeof__(gw_set_call_name) *set_call_name;
    __typeof__(gw_all_reduce) *all_reduce;
    __typeof__(gw_reduce_scatter) *reduce_scatter;
    __typeof__(gw_all_gather) *all_gather;
    __typeof__(gw_all_to_all) *all_to_all;
    __typeof__(gw_broadcast) *broadcast;
    __typeof__(gw_barrier) *barrier;
    __typeof__(gw_named_barrier) *named_barrier;
    __typeof__(gw_parameters_create) *parameters_create;
    __typeof__(gw_parameters_add) *parameters_add;
    __typeof__(gw_parameters_add_local) *parameters_add_local;
    __typeof__(gw_parameters_set_wire_dtype) *parameters_set_wire_dtype;
    __typeof__(gw_parameters_commit) *parameters_commit;
    __typeof__(gw_parameters_count) *parameters_count;
    __typeof__(gw_parameters_find) *parameters_find;
    __typeof__(gw_parameters_broadcast) *parameters_broadcast;
    __typeof__(gw_parameters_set_gradients) *parameters_set_gradients;
    __typeof__(gw_parameters_bind) *parameters_bind;
    __typeof__(gw_parameters_place_gradients) *parameters_place_gradients;
    __typeof__(gw_parameters_checksums) *parameters_checksums;
    __typeof__(gw_parameters_gradient) *parameters_gradient;
    __typeof__(gw_parameters_tie) *parameters_tie;
    __typeof__(gw_parameters_sum_tied) *parameters_sum_tied;
    __typeof__(gw_reducer_options_init) *reducer_options_init;
    __typeof__(gw_reducer_create) *reducer_create;
    __typeof__(gw_reducer_create_for) *reducer_create_for;
    __typeof__(gw_reducer_buffer) *reducer_buffer;
    __typeof__(gw_reducer_accumulate) *reducer_accumulate;
    __typeof__(gw_reducer_submit) *reducer_submit;
    __typeof__(gw_reducer_expect) *reducer_expect;
    __typeof__(gw_reducer_finish) *reducer_finish;
    __typeof__(gw_reducer_join) *reducer_join;
    __typeof__(gw_reducer_active) *reducer_active;
    __typeof__(gw_reducer_used) *reducer_used;
    __typeof__(gw_reducer_clear) *reducer_clear;
    __typeof__(gw_sharding_options_init) *sharding_options_init;
    __typeof__(gw_sharding_create) *sharding_create;
    __typeof__(gw_sharding_describe) *sharding_describe;
    __typeof__(gw_sharding_add_unit) *sharding_add_unit;
    __typeof__(gw_sharding_add_tensor) *sharding_add_tensor;
    __typeof__(gw_sharding_commit) *sharding_commit;
    __typeof__(gw_sharding_gather) *sharding_gather;
    __typeof__(gw_sharding_weights) *sharding_weights;
    __typeof__(gw_sharding_drop) *sharding_drop;
    __typeof__(gw_sharding_commit_writes) *sharding_commit_writes;
    __typeof__(gw_parameters_add_sharded) *parameters_add_sharded;
    __typeof__(gw_accumulator_create) *accumulator_create;
    __typeof__(gw_accumulator_add) *accumulator_add;
    __typeof__(gw_accumulator_flush) *accumulator_flush;
    __typeof__(gw_accumulator_end_pass) *accumulator_end_pass;
    __typeof__(gw_accumulator_finish) *accumulator_finish;
    __typeof__(gw_accumulator_shard) *accumulator_shard;
    __typeof__(gw_accumulator_clear) *accumulator_clear;
    __typeof__(gw_sharding_add_table) *sharding_add_table;
    __typeof__(gw_sharding_write_rows) *sharding_write_rows;
    __typeof__(gw_sharding_own_rows) *sharding_own_rows;
    __typeof__(gw_lookup_options_init) *lookup_options_init;
    __typeof__(gw_lookup_create) *lookup_create;
    __typeof__(gw_sharding_look_up) *sharding_look_up;
    __typeof__(gw_accumulator_add_lookup) *accumulator_add_lookup;
    __typeof__(gw_lookup_gradients) *lookup_gradients;
    __typeof__(gw_rule_options_init) *rule_options_init;
    __typeof__(gw_optimizer_options_init) *optimizer_options_init;
    __typeof__(gw_optimizer_create) *optimizer_create;
    __typeof__(gw_optimizer_add_group) *optimizer_add_group;
    __typeof__(gw_optimizer_get_rule) *optimizer_get_rule;
    __typeof__(gw_optimizer_set_rule) *optimizer_set_rule;
    __typeof__(gw_optimizer_step) *optimizer_step;
    __typeof__(gw_optimizer_report) *optimizer_report;
    __typeof__(gw_optimizer_loss_scale) *optimizer_loss_scale;
    __typeof__(gw_optimizer_set_loss_scale) *optimizer_set_loss_scale;
    __typeof__(gw_optimizer_state) *optimizer_state;
    __typeof__(gw_optimizer_get_state) *optimizer_get_state;
    __typeof__(gw_optimizer_set_state) *optimizer_set_state;
    __typeof__(gw_optimizer_state_bits) *optimizer_state_bits;
    __typeof__(gw_optimizer_slice) *optimizer_slice;
    __typeof__(gw_optimizer_get_steps) *optimizer_get_steps;
    __typeof__(gw_optimizer_set_steps) *optimizer_set_steps;
    __typeof__(gw_checkpoint_create) *checkpoint_create;
    __typeof__(gw_checkpoint_add_parameters) *checkpoint_add_parameters;
    __typeof__(gw_checkpoint_add_optimizer) *checkpoint_add_optimizer;
    __typeof__(gw_checkpoint_add_optimizer_as) *checkpoint_add_optimizer_as;
    __typeof__(gw_checkpoint_add_tensor) *checkpoint_add_tensor;
    __typeof__(gw_checkpoint_set_value) *checkpoint_set_value;
    __typeof__(gw_checkpoint_get_value) *checkpoint_get_value;
    __typeof__(gw_checkpoint_save) *checkpoint_save;
    __typeof__(gw_checkpoint_save_in_background) *checkpoint_save_in_background;
    __typeof__(gw_checkpoint_save_numbered) *checkpoint_save_numbered;
    __typeof__(gw_checkpoint_find_latest) *checkpoint_find_latest;
    __typeof__(gw_checkpoint_allow_new_rows) *checkpoint_allow_new_rows;
    __typeof__(gw_checkpoint_load) *checkpoint_load;
    __typeof__(gw_checkpoint_reader_create) *checkpoint_reader_create;
    __typeof__(gw_checkpoint_reader_count) *checkpoint_reader_count;
    __typeof__(gw_checkpoint_reader_describe) *checkpoint_reader_describe;
    __typeof__(gw_checkpoint_reader_value_key) *checkpoint_reader_value_key;
    __typeof__(gw_checkpoint_reader_verify) *checkpoint_reader_verify;
    __typeof__(gw_export_options_init) *export_options_init;
    __typeof__(gw_checkpoint_reader_export) *checkpoint_reader_export;
    __typeof__(gw_checkpoint_reader_get) *checkpoint_reader_get;
    __typeof__(gw_checkpoint_reader_get_value) *checkpoint_reader_get_value;
    __typeof__(gw_checkpoint_read) *checkpoint_read;
    __typeof__(gw_message_create) *message_create;
    __typeof__(gw_message_add) *message_add;
    __typeof__(gw_message_count) *message_count;
    __typeof__(gw_message_get) *message_get;
    __typeof__(gw_message_clear) *message_clear;
    __typeof__(gw_message_reply) *message_reply;
    __typeof__(gw_channel_options_init) *channel_options_init;
    __typeof__(gw_channel_create) *channel_create;
    __typeof__(gw_channel_send) *channel_send;
    __typeof__(gw_channel_receive) *channel_receive;
    __typeof__(gw_schedule_create) *schedule_create;
    __typeof__(gw_schedule_count) *schedule_count;
    __typeof__(gw_schedule_get) *schedule_get;
    char dlopen_error[1024]; /**< why gw_dlopen() failed, or "" */
} gw_functions;

/**
 * Fills `gw` from the library at `path`, or from libgradwire.so.0 if that is null or empty. The
 * library stays loaded. If it is missing, is of a version that this header does not suit, or lacks
 * a function, the result is GW_ERROR_UNAVAILABLE and every function is null. Thread safe.
 */
static inline gw_status gw_dlopen(const char *path, gw_functions *gw) {
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {
        {"gw_status_name", offsetof(gw_functions, status_name)},
        {"gw_last_error", offsetof(gw_functions, last_error)},
        {"gw_retain", offsetof(gw_functions, retain)},
        {"gw_release", offsetof(gw_functions, release)},
        {"gw_version", offsetof(gw_functions, version)},
        {"gw_library_describe", offsetof(gw_functions, library_describe)},
        {"gw_backend_describe", offsetof(gw_functions, backend_describe)},
        {"gw_setting_describe", offsetof(gw_functions, setting_describe)},
        {"gw_set_parallel_for", offsetof(gw_functions, set_parallel_for)},
        {"gw_context_options_init", offsetof(gw_functions, context_options_init)},
        {"gw_context_create", offsetof(gw_functions, context_create)},
        {"gw_context_describe", offsetof(gw_functions, context_describe)},
        {"gw_context_counters", offsetof(gw_functions, context_counters)},
        {"gw_context_world", offsetof(gw_functions, context_world)},
        {"gw_context_close", offsetof(gw_functions, context_close)},
        {"gw_context_abort", offsetof(gw_functions, context_abort)},
        {"gw_group_rank", offsetof(gw_functions, group_rank)},
        {"gw_group_size", offsetof(gw_functions, group_size)},
        {"gw_group_job_rank", offsetof(gw_functions, group_job_rank)},
        {"gw_group_split", offsetof(gw_functions, group_split)},
        {"gw_group_grid", offsetof(gw_functions, group_grid)},
        {"gw_group_shrink", offsetof(gw_functions, group_shrink)},
        {"gw_group_close", offsetof(gw_functions, group_close)},
        {"gw_group_abort", offsetof(gw_functions, group_abort)},
        {"gw_tensor_create", offsetof(gw_functions, tensor_create)},
        {"gw_tensor_create_shared", offsetof(gw_functions, tensor_create_shared)},
        {"gw_tensor_create_sparse", offsetof(gw_functions, tensor_create_sparse)},
        {"gw_tensor_create_on", offsetof(gw_functions, tensor_create_on)},
        {"gw_tensor_copy", offsetof(gw_functions, tensor_copy)},
        {"gw_tensor_accumulate", offsetof(gw_functions, tensor_accumulate)},
        {"gw_wrap_options_init", offsetof(gw_functions, wrap_options_init)},
        {"gw_tensor_wrap", offsetof(gw_functions, tensor_wrap)},
        {"gw_tensor_wrap_rows", offsetof(gw_functions, tensor_wrap_rows)},
        {"gw_tensor_set_rows", offsetof(gw_functions, tensor_set_rows)},
        {"gw_tensor_get_rows", offsetof(gw_functions, tensor_get_rows)},
        {"gw_tensor_describe", offsetof(gw_functions, tensor_describe)},
        {"gw_tensor_from_dlpack", offsetof(gw_functions, tensor_from_dlpack)},
        {"gw_tensor_to_dlpack", offsetof(gw_functions, tensor_to_dlpack)},
        {"gw_request_wait", offsetof(gw_functions, request_wait)},
        {"gw_request_wait_stream", offsetof(gw_functions, request_wait_stream)},
        {"gw_tensor_ready", offsetof(gw_functions, tensor_ready)},
        {"gw_set_interrupt", offsetof(gw_functions, set_interrupt)},
        {"gw_set_call_name", offsetof(gw_functions, set_call_name)},
        {"gw_all_reduce", offsetof(gw_functions, all_reduce)},
        {"gw_reduce_scatter", offsetof(gw_functions, reduce_scatter)},
        {"gw_all_gather", offsetof(gw_functions, all_gather)},
        {"gw_all_to_all", offsetof(gw_functions, all_to_all)},
        {"gw_broadcast", offsetof(gw_functions, broadcast)},
        {"gw_barrier", offsetof(gw_functions, barrier)},
        {"gw_named_barrier", offsetof(gw_functions, named_barrier)},
        {"gw_parameters_create", offsetof(gw_functions, parameters_create)},
        {"gw_parameters_add", offsetof(gw_functions, parameters_add)},
        {"gw_parameters_add_local", offsetof(gw_functions, parameters_add_local)},
        {"gw_parameters_set_wire_dtype", offsetof(gw_functions, parameters_set_wire_dtype)},
        {"gw_parameters_commit", offsetof(gw_functions, parameters_commit)},
        {"gw_parameters_count", offsetof(gw_functions, parameters_count)},
        {"gw_parameters_find", offsetof(gw_functions, parameters_find)},
        {"gw_parameters_broadcast", offsetof(gw_functions, parameters_broadcast)},
        {"gw_parameters_set_gradients", offsetof(gw_functions, parameters_set_gradients)},
        {"gw_parameters_bind", offsetof(gw_functions, parameters_bind)},
        {"gw_parameters_place_gradients", offsetof(gw_functions, parameters_place_gradients)},
        {"gw_parameters_checksums", offsetof(gw_functions, parameters_checksums)},
        {"gw_parameters_gradient", offsetof(gw_functions, parameters_gradient)},
        {"gw_parameters_tie", offsetof(gw_functions, parameters_tie)},
        {"gw_parameters_sum_tied", offsetof(gw_functions, parameters_sum_tied)},
        {"gw_reducer_options_init", offsetof(gw_functions, reducer_options_init)},
        {"gw_reducer_create", offsetof(gw_functions, reducer_create)},
        {"gw_reducer_create_for", offsetof(gw_functions, reducer_create_for)},
        {"gw_reducer_buffer", offsetof(gw_functions, reducer_buffer)},
        {"gw_reducer_accumulate", offsetof(gw_functions, reducer_accumulate)},
        {"gw_reducer_submit", offsetof(gw_functions, reducer_submit)},
        {"gw_reducer_expect", offsetof(gw_functions, reducer_expect)},
        {"gw_reducer_finish", offsetof(gw_functions, reducer_finish)},
        {"gw_reducer_join", offsetof(gw_functions, reducer_join)},
        {"gw_reducer_active", offsetof(gw_functions, reducer_active)},
        {"gw_reducer_used", offsetof(gw_functions, reducer_used)},
        {"gw_reducer_clear", offsetof(gw_functions, reducer_clear)},
        {"gw_sharding_options_init", offsetof(gw_functions, sharding_options_init)},
        {"gw_sharding_create", offsetof(gw_functions, sharding_create)},
        {"gw_sharding_describe", offsetof(gw_functions, sharding_describe)},
        {"gw_sharding_add_unit", offsetof(gw_functions, sharding_add_unit)},
        {"gw_sharding_add_tensor", offsetof(gw_functions, sharding_add_tensor)},
        {"gw_sharding_commit", offsetof(gw_functions, sharding_commit)},
        {"gw_sharding_gather", offsetof(gw_functions, sharding_gather)},
        {"gw_sharding_weights", offsetof(gw_functions, sharding_weights)},
        {"gw_sharding_drop", offsetof(gw_functions, sharding_drop)},
        {"gw_sharding_commit_writes", offsetof(gw_functions, sharding_commit_writes)},
        {"gw_parameters_add_sharded", offsetof(gw_functions, parameters_add_sharded)},
        {"gw_accumulator_create", offsetof(gw_functions, accumulator_create)},
        {"gw_accumulator_add", offsetof(gw_functions, accumulator_add)},
        {"gw_accumulator_flush", offsetof(gw_functions, accumulator_flush)},
        {"gw_accumulator_end_pass", offsetof(gw_functions, accumulator_end_pass)},
        {"gw_accumulator_finish", offsetof(gw_functions, accumulator_finish)},
        {"gw_accumulator_shard", offsetof(gw_functions, accumulator_shard)},
        {"gw_accumulator_clear", offsetof(gw_functions, accumulator_clear)},
        {"gw_sharding_add_table", offsetof(gw_functions, sharding_add_table)},
        {"gw_sharding_write_rows", offsetof(gw_functions, sharding_write_rows)},
        {"gw_sharding_own_rows", offsetof(gw_functions, sharding_own_rows)},
        {"gw_lookup_options_init", offsetof(gw_functions, lookup_options_init)},
        {"gw_lookup_create", offsetof(gw_functions, lookup_create)},
        {"gw_sharding_look_up", offsetof(gw_functions, sharding_look_up)},
        {"gw_accumulator_add_lookup", offsetof(gw_functions, accumulator_add_lookup)},
        {"gw_lookup_gradients", offsetof(gw_functions, lookup_gradients)},
        {"gw_rule_options_init", offsetof(gw_functions, rule_options_init)},
        {"gw_optimizer_options_init", offsetof(gw_functions, optimizer_options_init)},
        {"gw_optimizer_create", offsetof(gw_functions, optimizer_create)},
        {"gw_optimizer_add_group", offsetof(gw_functions, optimizer_add_group)},
        {"gw_optimizer_get_rule", offsetof(gw_functions, optimizer_get_rule)},
        {"gw_optimizer_set_rule", offsetof(gw_functions, optimizer_set_rule)},
        {"gw_optimizer_step", offsetof(gw_functions, optimizer_step)},
        {"gw_optimizer_report", offsetof(gw_functions, optimizer_report)},
        {"gw_optimizer_loss_scale", offsetof(gw_functions, optimizer_loss_scale)},
        {"gw_optimizer_set_loss_scale", offsetof(gw_functions, optimizer_set_loss_scale)},
        {"gw_optimizer_state", offsetof(gw_functions, optimizer_state)},
        {"gw_optimizer_get_state", offsetof(gw_functions, optimizer_get_state)},
        {"gw_optimizer_set_state", offsetof(gw_functions, optimizer_set_state)},
        {"gw_optimizer_state_bits", offsetof(gw_functions, optimizer_state_bits)},
        {"gw_optimizer_slice", offsetof(gw_functions, optimizer_slice)},
        {"gw_optimizer_get_steps", offsetof(gw_functions, optimizer_get_steps)},
        {"gw_optimizer_set_steps", offsetof(gw_functions, optimizer_set_steps)},
        {"gw_checkpoint_create", offsetof(gw_functions, checkpoint_create)},
        {"gw_checkpoint_add_parameters", offsetof(gw_functions, checkpoint_add_parameters)},
        {"gw_checkpoint_add_optimizer", offsetof(gw_functions, checkpoint_add_optimizer)},
        {"gw_checkpoint_add_optimizer_as", offsetof(gw_functions, checkpoint_add_optimizer_as)},
        {"gw_checkpoint_add_tensor", offsetof(gw_functions, checkpoint_add_tensor)},
        {"gw_checkpoint_set_value", offsetof(gw_functions, checkpoint_set_value)},
        {"gw_checkpoint_get_value", offsetof(gw_functions, checkpoint_get_value)},
        {"gw_checkpoint_save", offsetof(gw_functions, checkpoint_save)},
        {"gw_checkpoint_save_in_background", offsetof(gw_functions, checkpoint_save_in_background)},
        {"gw_checkpoint_save_numbered", offsetof(gw_functions, checkpoint_save_numbered)},
        {"gw_checkpoint_find_latest", offsetof(gw_functions, checkpoint_find_latest)},
        {"gw_checkpoint_allow_new_rows", offsetof(gw_functions, checkpoint_allow_new_rows)},
        {"gw_checkpoint_load", offsetof(gw_functions, checkpoint_load)},
        {"gw_checkpoint_reader_create", offsetof(gw_functions, checkpoint_reader_create)},
        {"gw_checkpoint_reader_count", offsetof(gw_functions, checkpoint_reader_count)},
        {"gw_checkpoint_reader_describe", offsetof(gw_functions, checkpoint_reader_describe)},
        {"gw_checkpoint_reader_value_key", offsetof(gw_functions, checkpoint_reader_value_key)},
        {"gw_checkpoint_reader_verify", offsetof(gw_functions, checkpoint_reader_verify)},
        {"gw_export_options_init", offsetof(gw_functions, export_options_init)},
        {"gw_checkpoint_reader_export", offsetof(gw_functions, checkpoint_reader_export)},
        {"gw_checkpoint_reader_get", offsetof(gw_functions, checkpoint_reader_get)},
        {"gw_checkpoint_reader_get_value", offsetof(gw_functions, checkpoint_reader_get_value)},
        {"gw_checkpoint_read", offsetof(gw_functions, checkpoint_read)},
        {"gw_message_create", offsetof(gw_functions, message_create)},
        {"gw_message_add", offsetof(gw_functions, message_add)},
        {"gw_message_count", offsetof(gw_functions, message_count)},
        {"gw_message_get", offsetof(gw_functions, message_get)},
        {"gw_message_clear", offsetof(gw_functions, message_clear)},
        {"gw_message_reply", offsetof(gw_functions, message_reply)},
        {"gw_channel_options_init", offsetof(gw_functions, channel_options_init)},
        {"gw_channel_create", offsetof(gw_functions, channel_create)},
        {"gw_channel_send", offsetof(gw_functions, channel_send)},
        {"gw_channel_receive", offsetof(gw_functions, channel_receive)},
        {"gw_schedule_create", offsetof(gw_functions, schedule_create)},
        {"gw_schedule_count", offsetof(gw_functions, schedule_count)},
        {"gw_schedule_get", offsetof(gw_functions, schedule_get)},
    };
    if (!gw)
        return GW_ERROR_ARGUMENT;
    memset(gw, 0, sizeof *gw);
    if (!path || !*path)
        path = "libgradwire.so.0";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "cannot load the Gradwire library: %.900s", dlerror());
        return GW_ERROR_UNAVAILABLE;
    }

    const char *missing = NULL;
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !missing)
            missing = symbols[i].name;
        /* ISO C has no cast from an object pointer to a function pointer. */
        memcpy((char *)gw + symbols[i].offset, &address, sizeof address);
    }
    const int version = gw->version ? gw->version() : -1;
    const int major = version / 10000, minor = version / 100 % 100;
    const int suits = major == GW_VERSION_MAJOR && minor >= GW_VERSION_MINOR;
    if (suits && !missing)
        return GW_OK;

    memset(gw, 0, sizeof *gw);
    dlclose(library);
    if (version < 0)
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is not the Gradwire library: it has no gw_version", path);
    else if (!suits)
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is Gradwire %d.%d, but this program needs %d.%d or a later %d.x", path,
                 major, minor, GW_VERSION_MAJOR, GW_VERSION_MINOR, GW_VERSION_MAJOR);
    else
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is too old: it has no %s", path, missing);
    return GW_ERROR_UNAVAILABLE;
}

#endif
