#include "core/collective/iovec.h"

gwi_byte_run gwi_byte_run_open(bool (*next)(gwi_byte_run *), const void *source, int rank) {
    gwi_byte_run run = {.next = next, .source = source, .rank = rank};
    for (gwi_byte_run ahead = run; next(&ahead);)
        run.left += ahead.bytes;
    return run;
}

size_t gwi_byte_run_take(gwi_byte_run *run, size_t most, char **data) {
    while (!run->bytes)
        run->next(run);
    const size_t bytes = GWI_MIN(most, run->bytes);
    *data = run->data;
    run->data += bytes;
    run->bytes -= bytes;
    run->left -= bytes;
    return bytes;
}

gw_status gwi_byte_run_send(gwi_byte_run *run, gw_group *group, int to) {
    const size_t bytes = gwi_byte_run_frame(run, group);
    if (!bytes)
        return GW_OK;
    void *frame;
    GWI_TRY(gwi_member_reserve(group, to, &frame));
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t piece = gwi_byte_run_take(run, bytes - done, &data);
        done += gwi_copy_to_frame(&group->members[to].copier, (char *)frame + done, data, piece);
    }
    gwi_member_commit(group, to, bytes);
    return GW_OK;
}

gw_status gwi_byte_run_receive(gwi_byte_run *run, gw_group *group, int from) {
    const size_t bytes = gwi_byte_run_frame(run, group);
    if (!bytes)
        return GW_OK;
    const void *frame;
    GWI_TRY(gwi_member_peek(group, from, bytes, &frame));
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t piece = gwi_byte_run_take(run, bytes - done, &data);
        done += gwi_copy(data, (const char *)frame + done, piece);
    }
    gwi_member_consume(group, from, bytes);
    return GW_OK;
}
