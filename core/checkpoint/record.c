#include "core/checkpoint/record.h"

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/json.h"
#include "core/optimizer/device/state.h"

#include <inttypes.h>

/* Each hyperparameter, with its letter in Jansson's formats. */
#define LETTER_AMOUNT         "f"
#define LETTER_FRACTION       "f"
#define LETTER_SWITCH         "b"
#define LETTER_COUNT          "i"
#define LETTER_NUMBER         "f"
#define LETTER_BITS           "I"
#define LETTERS(field, kind)  "s" LETTER_##kind
#define OPTIONAL(field, kind) "s?" LETTER_##kind
#define VALUE(field, kind)    , #field, rule->field
#define ADDRESS(field, kind)  , #field, &rule->field
#define RULE_FORMAT           "{ss" GWI_HYPERPARAMETERS(LETTERS) "}"
#define ANY_RULE_FORMAT                                                                            \
    "{ss" GWI_FIRST_HYPERPARAMETERS(LETTERS) GWI_LATER_HYPERPARAMETERS(OPTIONAL) "}"

static json_t *describe_rule(const gw_rule_options *rule) {
    return json_pack(RULE_FORMAT, "rule", gwi_rule_of(rule->rule)->name GWI_HYPERPARAMETERS(VALUE));
}

static gw_status add_optimizer(const gwi_source *source, gwi_buffer *text, gwi_dict *catalog) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const gwi_scaler *scaler = &optimizer->outcome.scaler;
    gwi_buffer_text(text, "{\"loss_scale\":");
    gwi_json_write(text, json_real(scaler->loss_scale));
    gwi_buffer_print(text, ",\"steps_since_growth\":%d,\"skips_in_a_row\":%d,\"groups\":[",
                     scaler->steps_since_growth, scaler->skips_in_a_row);
    for (int group = 0; group < optimizer->group_count; group++) {
        gw_rule_options rule;
        GWI_TRY(gwi_optimizer_get_rule(optimizer, group, &rule));
        gwi_json_write_comma(text);
        gwi_json_write(text, describe_rule(&rule));
    }
    GWI_TRY(gwi_buffer_text(text, "]}"));
    return gwi_dict_add(catalog, GWI_OPTIMIZER_ROW, source->prefix, text->data, text->size);
}

/* Which weights share a block of packed state: its row width or 0, and the strides. */
static json_t *describe_blocks(const gw_optimizer *optimizer, int index) {
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    gwi_text text = gwi_text_of("%zu", optimizer->trained[index].row_width);
    for (int i = 0; i < weights->dimensions; i++)
        gwi_text_add(&text, " %" PRId64, weights->shape[i] > 1 ? weights->strides[i] : 0);
    return json_string(text.data);
}

static gw_status add_members(const gwi_source *source, gwi_buffer *text, gwi_dict *catalog) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int index = 0; index < optimizer->list->committed; index++) {
        const gwi_key name = gwi_source_member(source, index);
        if (!*name.text)
            continue;
        int64_t steps;
        GWI_TRY(gwi_optimizer_get_steps(optimizer, index, &steps));
        text->size = 0;
        gwi_buffer_print(text, "{\"group\":%d,\"steps\":%" PRId64 ",\"state\":[",
                         gwi_optimizer_group_of(optimizer, index), steps);
        gwi_state_slice slices[GWI_MOST_SLICES];
        const int count = gwi_optimizer_slices_as(optimizer, index, false, slices);
        for (int i = 0; i < count; i++)
            gwi_buffer_print(text, "%s\"%s\"", i ? "," : "", slices[i].name);
        gwi_buffer_text(text, "]");
        if (optimizer->trained[index].is_packed) {
            gwi_buffer_text(text, ",\"packed\":");
            gwi_json_write(text, describe_blocks(optimizer, index));
        }
        GWI_TRY(gwi_buffer_text(text, "}"));
        GWI_TRY(gwi_dict_add(catalog, GWI_MEMBER_ROW,
                             gwi_member_key(source->prefix, name.text).text, text->data,
                             text->size));
    }
    return GW_OK;
}

gw_status gwi_record_make(const gwi_source *source, gwi_dict *catalog) {
    GWI_TRY(gwi_device_state_fetch(gwi_source_optimizer(source)));
    GWI_SCOPED(gwi_buffer_free) gwi_buffer text = {0};
    GWI_TRY(add_optimizer(source, &text, catalog));
    return add_members(source, &text, catalog);
}

static gw_status read_rule(const gw_optimizer *optimizer, int group, const json_t *entry,
                           gw_rule_options *rule) {
    GWI_TRY(gwi_optimizer_get_rule(optimizer, group, rule));
    const char *name;
    const int64_t state_bits = rule->state_bits;
    GWI_TRY(gwi_json_read(entry, ANY_RULE_FORMAT, "rule", &name GWI_HYPERPARAMETERS(ADDRESS)));
    rule->state_bits = state_bits; /* to which the state is converted */
    if (strcmp(name, gwi_rule_of(rule->rule)->name) != 0)
        return GWI_FAIL(GW_ERROR_MISMATCH, "group %d was saved under %.40s, but is under %s", group,
                        name, gwi_rule_of(rule->rule)->name);
    if (gwi_rule_check(rule) != GW_OK)
        return GW_ERROR_CORRUPT;
    return gwi_optimizer_check_rule(optimizer, group, rule) == GW_OK ? GW_OK : GW_ERROR_MISMATCH;
}

static gw_status read_groups(const gw_optimizer *optimizer, gwi_bytes text, gwi_record *record) {
    int count = 0;
    gwi_json_cursor at = gwi_json_iterate(text, '[');
    while (gwi_json_next(&at))
        count++;
    GWI_TRY(at.status);
    if (count != optimizer->group_count)
        return GWI_FAIL(GW_ERROR_MISMATCH, "it was saved with %d groups, but has %d", count,
                        optimizer->group_count);
    record->rules = gwi_allocate((size_t)count, sizeof *record->rules, "a checkpoint");
    if (!record->rules)
        return GW_ERROR_MEMORY;
    at = gwi_json_iterate(text, '[');
    for (int group = 0; gwi_json_next(&at); group++) {
        json_auto_t *entry = NULL;
        GWI_TRY(gwi_json_parse(at.value, &entry));
        GWI_TRY(read_rule(optimizer, group, entry, &record->rules[group]));
    }
    return GW_OK;
}

/* A master comes last, and goes with the weights' type, which may have changed. */
static bool has_state(const gw_optimizer *optimizer, int index, const json_t *names,
                      bool *lacks_master) {
    gwi_state_slice slices[GWI_MOST_SLICES];
    size_t count = (size_t)gwi_optimizer_slices_as(optimizer, index, false, slices);
    count -= count && slices[count - 1].is_master;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || strcmp(name, slices[i].name) != 0)
            return false;
    }
    const char *last = json_string_value(json_array_get(names, count));
    *lacks_master = !last;
    return json_array_size(names) == count + (last && strcmp(last, "master") == 0);
}

/* `blocks` is null unless the state was saved packed, in which a master takes a place. */
static gw_status expect_encoding(gw_optimizer *optimizer, int index, const char *name,
                                 const json_t *blocks, bool lacks_master) {
    json_auto_t *own = describe_blocks(optimizer, index);
    GWI_TRY(gwi_json_made(own));
    const size_t size = gwi_dtype_size(optimizer->list->items[index].tensor->dtype);
    if (blocks && (size != (lacks_master ? 4 : 2) || !json_equal(blocks, own)))
        return GWI_FAIL(
            GW_ERROR_MISMATCH,
            "parameter \"%.200s\" was saved with 8-bit state, which needs a type of the "
            "same size, the same shape and memory format, and a gradient as sparse or "
            "dense",
            name);
    const gwi_trained *trained = &optimizer->trained[index];
    return trained->is_packed == (blocks != NULL) || trained->other_encoding.data
               ? GW_OK
               : gwi_other_encoding_create(optimizer, index);
}

static gw_status read_member(gw_optimizer *optimizer, int index, const char *name,
                             const json_t *entry, gwi_record *record) {
    json_int_t group, count;
    json_t *state, *blocks = NULL;
    GWI_TRY(gwi_json_read(entry, "{sI sI so s?o}", "group", &group, "steps", &count, "state",
                          &state, "packed", &blocks));
    if (group != gwi_optimizer_group_of(optimizer, index))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "parameter \"%.200s\" was saved in group %lld, but is in group %d", name,
                        (long long)group, gwi_optimizer_group_of(optimizer, index));
    if (count < 0 || count > INT64_C(1) << 62)
        return GWI_FAIL(GW_ERROR_CORRUPT, "parameter \"%.200s\" has an impossible step count",
                        name);
    record->steps[index] = count;
    return has_state(optimizer, index, state, &record->lacks_master[index])
               ? expect_encoding(optimizer, index, name, blocks, record->lacks_master[index])
               : GWI_FAIL(GW_ERROR_MISMATCH,
                          "parameter \"%.200s\" was saved with other state: its momentum or "
                          "amsgrad differs",
                          name);
}

static gw_status read_members(const gwi_source *source, const gwi_dict *catalog, uint8_t *claimed,
                              gwi_record *record) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    record->steps =
        gwi_allocate((size_t)optimizer->list->committed, sizeof *record->steps, "a checkpoint");
    record->lacks_master =
        gwi_allocate((size_t)optimizer->list->committed, sizeof(bool), "a checkpoint");
    if (!record->steps || !record->lacks_master)
        return GW_ERROR_MEMORY;
    for (int index = 0; index < optimizer->list->committed; index++) {
        const gwi_key name = gwi_source_member(source, index);
        if (!*name.text)
            continue;
        const gwi_row *row =
            gwi_dict_find(catalog, GWI_MEMBER_ROW, gwi_member_key(source->prefix, name.text).text);
        if (!row)
            return GWI_FAIL(GW_ERROR_MISMATCH, "it was saved without parameter \"%.200s\"",
                            name.text);
        claimed[row->number] = 1;
        json_auto_t *entry = NULL;
        GWI_TRY(gwi_json_parse(gwi_row_bytes(row), &entry));
        GWI_TRY(read_member(optimizer, index, name.text, entry, record));
    }
    return GW_OK;
}

static gw_status read_scaler(const gw_optimizer *optimizer, const json_t *entry,
                             gwi_scaler *scaler) {
    json_int_t since_growth, skips;
    GWI_TRY(gwi_json_read(entry, "{sf sI sI}", "loss_scale", &scaler->loss_scale,
                          "steps_since_growth", &since_growth, "skips_in_a_row", &skips));
    scaler->steps_since_growth = (int32_t)since_growth;
    scaler->skips_in_a_row = (int32_t)skips;
    if (scaler->steps_since_growth != since_growth || scaler->skips_in_a_row != skips)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the loss scale's counters are out of range");
    if (gwi_scaler_check(scaler) != GW_OK)
        return GW_ERROR_CORRUPT;
    /* A program that asked for no scale does not multiply its loss by one. */
    const bool unscaled = !optimizer->options.dynamic_loss_scale &&
                          optimizer->options.loss_scale == 1 &&
                          optimizer->outcome.scaler.loss_scale == 1;
    return unscaled && scaler->loss_scale != 1
               ? GWI_FAIL(GW_ERROR_MISMATCH, "it was saved with a loss scale of %g, but has none",
                          scaler->loss_scale)
               : GW_OK;
}

gw_status gwi_record_read(const gwi_source *source, const gwi_dict *catalog, uint8_t *claimed,
                          gwi_record *record) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const gwi_row *row = gwi_dict_find(catalog, GWI_OPTIMIZER_ROW, source->prefix);
    if (!row)
        return GWI_FAIL(GW_ERROR_MISMATCH, "none was saved with this prefix");
    claimed[row->number] = 1;
    gwi_bytes groups;
    GWI_SCOPED(gwi_buffer_free) gwi_buffer rest = {0};
    json_auto_t *scaler = NULL;
    GWI_TRY(gwi_json_split(gwi_row_bytes(row), (const char *[]){"groups", NULL}, &groups, &rest));
    GWI_TRY(read_groups(optimizer, groups, record));
    GWI_TRY(read_members(source, catalog, claimed, record));
    GWI_TRY(gwi_json_parse(gwi_buffer_bytes(&rest), &scaler));
    return read_scaler(optimizer, scaler, &record->scaler);
}

gw_status gwi_record_apply(const gwi_record *record, const gwi_source *source) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int group = 0; group < optimizer->group_count; group++)
        GWI_TRY(gwi_optimizer_set_rule(optimizer, group, &record->rules[group]));
    for (int index = 0; index < optimizer->list->committed; index++)
        if (*gwi_source_member(source, index).text)
            GWI_TRY(gwi_optimizer_set_steps(optimizer, index, record->steps[index]));
    return gwi_optimizer_set_scaler(optimizer, record->scaler);
}

void gwi_record_free(gwi_record *record, const gwi_source *source) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int index = 0; optimizer && index < optimizer->trained_count; index++)
        gwi_block_free(&optimizer->trained[index].other_encoding);
    free(record->rules);
    free(record->steps);
    free(record->lacks_master);
}
