#include "core/channel/packer.h"

static gwi_message_span sparse_span(const gw_tensor *tensor, bool values) {
    const gwi_rows rows = tensor->rows;
    if (!values)
        return (gwi_message_span){.data = (char *)rows.indices,
                                  .bytes = rows.count * sizeof(int64_t)};
    return (gwi_message_span){.data = (char *)rows.values,
                              .bytes = rows.count * gwi_tensor_row_width(tensor) *
                                       gwi_dtype_size(tensor->dtype)};
}

static gwi_message_span dense_span(gwi_entry entry, int part, int parts) {
    const gw_tensor *tensor = entry.tensor;
    gwi_message_span dense = {.data = tensor->data,
                              .strided = gwi_tensor_is_contiguous(tensor) ? NULL : tensor,
                              .bytes = gwi_tensor_bytes(tensor)};
    if (entry.flags & GW_PARTITIONED) {
        const size_t slice =
            gwi_round_up(gwi_divide_up(dense.bytes, (size_t)parts), GWI_CACHE_LINE);
        dense.first = GWI_MIN(slice * (size_t)part, dense.bytes);
        dense.bytes = GWI_MIN(slice, dense.bytes - dense.first);
    }
    return dense;
}

gwi_message_span gwi_message_span_at(const gw_message *message, int number, int part, int parts) {
    const gwi_entry entry = message->entries[number / 2];
    const bool values = number % 2;
    if (!entry.tensor || (entry.tensor->layout == GW_DENSE && !values))
        return (gwi_message_span){0};
    gwi_message_span span = entry.tensor->layout == GW_SPARSE ? sparse_span(entry.tensor, values)
                                                              : dense_span(entry, part, parts);
    span.on_device = entry.tensor->device != NULL;
    return span;
}

static gwi_message_span current_span(const gwi_packer *packer) {
    const int number = packer->span - 1;
    if (number < 0)
        return (gwi_message_span){.data = packer->head, .bytes = packer->head_bytes};
    if (number == 2 * packer->message->count)
        return (gwi_message_span){.data = packer->tail, .bytes = packer->tail_bytes};
    if (packer->slices_only && !(packer->message->entries[number / 2].flags & GW_PARTITIONED))
        return (gwi_message_span){0};
    const gwi_message_span span =
        gwi_message_span_at(packer->message, number, packer->part, packer->parts);
    return span.on_device ? (gwi_message_span){0} : span;
}

/* Inlined for each constant `size`, so that an element is one load and one store. */
__attribute__((always_inline)) static inline void
pick_each(char *target, const char *source, ptrdiff_t step, size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(target + i * size, source + (ptrdiff_t)i * step, size);
}

static void pick(char *target, const char *source, ptrdiff_t step, size_t count, size_t size) {
    if (step == (ptrdiff_t)size)
        memcpy(target, source, count * size);
    else if (size == 1)
        pick_each(target, source, step, count, 1);
    else if (size == 2)
        pick_each(target, source, step, count, 2);
    else if (size == 4)
        pick_each(target, source, step, count, 4);
    else
        pick_each(target, source, step, count, 8);
}

typedef struct {
    size_t extent, place;
    ptrdiff_t step; /* in bytes */
} axis;

/* The tensor's dimensions from the innermost out, joined where they are evenly spaced. */
static int find_axes(const gw_tensor *tensor, size_t size, axis *axes) {
    int count = 0;
    for (int i = tensor->dimensions - 1; i >= 0; i--) {
        if (tensor->shape[i] == 1)
            continue;
        const axis next = {(size_t)tensor->shape[i], 0, tensor->strides[i] * (ptrdiff_t)size};
        if (count && next.step == axes[count - 1].step * (ptrdiff_t)axes[count - 1].extent)
            axes[count - 1].extent *= next.extent;
        else
            axes[count++] = next;
    }
    return count;
}

static void pack_strided(const gw_tensor *tensor, size_t first, size_t bytes, char *target) {
    const size_t size = gwi_dtype_size(tensor->dtype);
    axis axes[GW_MAX_DIMENSIONS] = {0};
    const int count = find_axes(tensor, size, axes);
    ptrdiff_t offset = 0;
    first /= size;
    for (int i = 0; i < count; i++) {
        axes[i].place = first % axes[i].extent;
        first /= axes[i].extent;
        offset += (ptrdiff_t)axes[i].place * axes[i].step;
    }
    for (size_t left = bytes / size; left;) {
        size_t run = GWI_MIN(left, axes[0].extent - axes[0].place);
        pick(target, tensor->data + offset, axes[0].step, run, size);
        target += run * size;
        left -= run;
        for (axis *turned = axes; turned < axes + count; turned++, run = 1) {
            turned->place += run;
            offset += (ptrdiff_t)run * turned->step;
            if (turned->place < turned->extent)
                break;
            offset -= (ptrdiff_t)turned->place * turned->step;
            turned->place = 0;
        }
    }
}

/* Into the frame, or out of it if there is no copier. */
static void move(gwi_message_span whole, size_t first, char *frame, size_t bytes,
                 gwi_frame_copier *copier) {
    if (whole.strided)
        pack_strided(whole.strided, first, bytes, frame);
    else if (copier)
        gwi_copy_to_frame(copier, frame, whole.data + first, bytes);
    else
        memcpy(whole.data + first, frame, bytes);
}

static size_t advance(gwi_packer *packer, char *frame, size_t room, gwi_frame_copier *copier) {
    size_t used = 0;
    for (; !gwi_packer_is_done(packer); packer->span++, packer->offset = 0) {
        const gwi_message_span now = current_span(packer);
        const size_t bytes = GWI_MIN(now.bytes - packer->offset, room - used),
                     first = now.first + packer->offset;
        if (bytes && now.data)
            move(now, first, frame + used, bytes, copier);
        used += gwi_round_up(bytes, GWI_CACHE_LINE);
        packer->offset += bytes;
        if (packer->offset < now.bytes)
            break;
    }
    packer->passed += used;
    return used;
}

size_t gwi_packer_pack(gwi_packer *packer, gwi_frame_copier *copier, char *frame, size_t bytes) {
    return advance(packer, frame, bytes, copier);
}

size_t gwi_packer_unpack(gwi_packer *packer, const char *frame, size_t bytes) {
    return advance(packer, (char *)frame, bytes, NULL);
}

void gwi_packer_copy_rest(const gwi_packer *packer, int entry, char *copy) {
    const int number = 2 * entry + 1, current = packer->span - 1;
    const gwi_message_span span =
        gwi_message_span_at(packer->message, number, packer->part, packer->parts);
    const size_t done = current > number ? span.bytes : current == number ? packer->offset : 0;
    const size_t first = span.first + done, bytes = span.bytes - done;
    if (bytes && span.strided)
        pack_strided(span.strided, first, bytes, copy + first);
    else if (bytes && span.data)
        memcpy(copy + first, span.data + first, bytes);
}
