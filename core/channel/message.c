#include "core/channel/message.h"

static void destroy(gwi_object *object) {
    gw_message *message = (gw_message *)object;
    gwi_message_clear(message);
    gwi_block_free(&message->entry_memory);
    free(message);
}

const gwi_kind gwi_message_kind = {"message", destroy};

gw_status gwi_message_create(gw_message **message) {
    gw_message *made = gwi_object_create(&gwi_message_kind, sizeof *made);
    return GWI_KEEP_IF_OK(made ? GW_OK : GW_ERROR_MEMORY, made, message);
}

gw_status gwi_message_check(const gw_message *message, const char *argument) {
    GWI_TRY(gwi_object_check(message, &gwi_message_kind, argument));
    if (!message->receiving)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_STATE, "%s is still being received: wait for its request first",
                    argument);
}

void gwi_message_clear(gw_message *message) {
    while (message->count)
        gwi_release(message->entries[--message->count].tensor);
}

gw_status gwi_entry_check_flags(gw_entry_flags flags, gw_dtype dtype, gw_layout layout) {
    if (flags & ~(GW_NEEDS_GRADIENT | GW_PARTITIONED | GW_METADATA))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "flags %d do not exist", flags);
    if (flags && !dtype)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "\"none\" cannot have flags");
    if ((flags & GW_NEEDS_GRADIENT) && !gwi_dtype_is_float(dtype))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "a tensor of %s cannot need a gradient",
                        gwi_dtype_name(dtype));
    if ((flags & GW_PARTITIONED) && layout == GW_SPARSE)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "a sparse tensor cannot be partitioned");
    return GW_OK;
}

static gw_status make_room(gw_message *message, int count) {
    if (count > GW_MAX_MESSAGE_ENTRIES)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "a message has at most %d entries",
                        GW_MAX_MESSAGE_ENTRIES);
    GWI_TRY(gwi_block_grow(&message->entry_memory, (size_t)count, sizeof(gwi_entry),
                           (size_t)message->count * sizeof(gwi_entry), "a message"));
    message->entries = message->entry_memory.data;
    return GW_OK;
}

static gw_status check_given_flags(const gw_tensor *tensor, gw_entry_flags flags) {
    if (flags & GW_TRANSIENT && (!tensor || tensor->layout != GW_DENSE || tensor->device))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "only a dense tensor on the host can be transient");
    return tensor ? gwi_entry_check_flags(flags & ~GW_TRANSIENT, tensor->dtype, tensor->layout)
                  : gwi_entry_check_flags(flags, 0, GW_DENSE);
}

gw_status gwi_message_add(gw_message *message, gw_tensor *tensor, gw_entry_flags flags) {
    const gw_status status = check_given_flags(tensor, flags);
    if (status != GW_OK)
        return GWI_FAIL_ENTRY(status, message->count);
    GWI_TRY(make_room(message, message->count + 1));
    message->entries[message->count++] = (gwi_entry){gwi_retain(tensor), flags};
    return GW_OK;
}

/* A sparse tensor can be given new rows at any time, so the copy has its own. */
static gw_status add_copy(gw_message *copy, gwi_entry entry) {
    const gw_tensor *tensor = entry.tensor;
    if (!tensor || tensor->layout == GW_DENSE)
        return gwi_message_add(copy, entry.tensor, entry.flags);
    GWI_SCOPED_RELEASE gw_tensor *snapshot = NULL;
    GWI_TRY(gwi_tensor_create_bare(tensor->dtype, GW_SPARSE, tensor->dimensions, tensor->shape,
                                   NULL, &snapshot));
    snapshot->device = tensor->device;
    gwi_tensor_assign_rows(snapshot, tensor->rows, tensor->index_storage, tensor->storage);
    return gwi_message_add(copy, snapshot, entry.flags);
}

gw_status gwi_message_copy(const gw_message *message, gw_message **copy) {
    gw_message *made;
    GWI_TRY(gwi_message_create(&made));
    gw_status status = make_room(made, message->count);
    for (int i = 0; i < message->count && status == GW_OK; i++)
        status = add_copy(made, message->entries[i]);
    return GWI_KEEP_IF_OK(status, made, copy);
}

static gw_status check_count(const gw_message *forward, int count, gw_status status) {
    if (count == forward->count)
        return GW_OK;
    return GWI_FAIL(status, "the reply has %d entries, but the message that it answers has %d",
                    count, forward->count);
}

static gw_status check_gradient(const gw_message *forward, int index, const gw_tensor *gradient,
                                gw_status status) {
    const gw_tensor *tensor = forward->entries[index].tensor;
    if (!gradient)
        return GW_OK;
    if (!(forward->entries[index].flags & GW_NEEDS_GRADIENT))
        return GWI_FAIL(status, "entry %d needs no gradient, but the reply has %s for it", index,
                        gwi_tensor_text(gradient).data);
    if (gradient->dtype != tensor->dtype || !gwi_tensor_same_shape(gradient, tensor))
        return GWI_FAIL(status, "entry %d is %s, but its gradient in the reply is %s", index,
                        gwi_tensor_text(tensor).data, gwi_tensor_text(gradient).data);
    return GW_OK;
}

gw_status gwi_message_check_reply(const gw_message *forward, const gw_message *reply,
                                  gw_status status) {
    GWI_TRY(check_count(forward, reply->count, status));
    for (int i = 0; i < reply->count; i++)
        GWI_TRY(check_gradient(forward, i, reply->entries[i].tensor, status));
    return GW_OK;
}

gw_status gwi_message_reply(const gw_message *forward, int count, gw_tensor *const *gradients,
                            gw_message *reply) {
    GWI_TRY(check_count(forward, count, GW_ERROR_ARGUMENT));
    for (int i = 0; i < count; i++) {
        if (gradients[i] &&
            gwi_object_check(gradients[i], &gwi_tensor_kind, "its place in gradients"))
            return GWI_FAIL_ENTRY(GW_ERROR_ARGUMENT, i);
        GWI_TRY(check_gradient(forward, i, gradients[i], GW_ERROR_ARGUMENT));
    }
    GWI_TRY(make_room(reply, count));
    /* Entry by entry, since `reply` may be `forward`. A sparse gradient travels whole. */
    for (int i = 0; i < count; i++) {
        const bool is_dense = gradients[i] && gradients[i]->layout == GW_DENSE;
        gw_tensor *old = i < reply->count ? reply->entries[i].tensor : NULL;
        reply->entries[i] = (gwi_entry){gwi_retain(gradients[i]),
                                        is_dense ? forward->entries[i].flags & GW_PARTITIONED : 0};
        gwi_release(old);
    }
    for (int i = count; i < reply->count; i++)
        gwi_release(reply->entries[i].tensor);
    reply->count = count;
    return GW_OK;
}

gw_status gwi_message_check_rows(const gw_message *message, gw_status status) {
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (tensor && gwi_tensor_require_rows_in_range(tensor, "the tensor") != GW_OK)
            return GWI_FAIL_ENTRY(status, i);
    }
    return GW_OK;
}
