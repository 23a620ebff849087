#include "core/reducer/stream.h"

gwi_stream gwi_stream_open(bool (*next)(gwi_stream *), const void *source, int rank) {
    gwi_stream stream = {.next = next, .source = source, .rank = rank};
    for (gwi_stream ahead = stream; next(&ahead);)
        stream.left += ahead.bytes;
    return stream;
}

size_t gwi_stream_take(gwi_stream *stream, size_t most, char **data) {
    while (!stream->bytes)
        stream->next(stream);
    const size_t bytes = GWI_MIN(most, stream->bytes);
    *data = stream->data;
    stream->data += bytes;
    stream->bytes -= bytes;
    stream->left -= bytes;
    return bytes;
}

gw_status gwi_stream_send(gwi_stream *stream, gw_group *group, int to) {
    const size_t bytes = gwi_stream_frame(stream, group);
    if (!bytes)
        return GW_OK;
    void *frame;
    GWI_TRY(gwi_member_reserve(group, to, &frame));
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t piece = gwi_stream_take(stream, bytes - done, &data);
        done += gwi_copy((char *)frame + done, data, piece);
    }
    gwi_member_commit(group, to, bytes);
    return GW_OK;
}

gw_status gwi_stream_receive(gwi_stream *stream, gw_group *group, int from) {
    const size_t bytes = gwi_stream_frame(stream, group);
    if (!bytes)
        return GW_OK;
    const void *frame;
    GWI_TRY(gwi_member_peek(group, from, bytes, &frame));
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t piece = gwi_stream_take(stream, bytes - done, &data);
        done += gwi_copy(data, (const char *)frame + done, piece);
    }
    gwi_member_consume(group, from, bytes);
    return GW_OK;
}
