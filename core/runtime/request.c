#include "core/runtime/request.h"

#include "core/base/memory.h"

#include <string.h>

struct gw_request {
    gwi_object object;
    gwi_queue *queue; /* null if there never was any work */
    bool started;
    gwi_held held;
    _Alignas(max_align_t) char work[];
};

gwi_work *gwi_request_work(gw_request *request) {
    return (gwi_work *)request->work;
}

static void destroy(gwi_object *object) {
    gw_request *request = (gw_request *)object;
    if (request->started && gwi_queue_abandon(request->queue, gwi_request_work(request)))
        return;
    for (size_t i = 0; i < sizeof request->held.objects / sizeof(void *); i++)
        gwi_release(request->held.objects[i]);
    free(request);
}

const gwi_kind gwi_request_kind = {"request", destroy};

gw_status gwi_request_create(gwi_queue *queue, const gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request) {
    GWI_TRY(gwi_queue_prepare(queue));
    gw_request *made = gwi_object_create(&gwi_request_kind, sizeof *made + bytes);
    if (!made)
        return GW_ERROR_MEMORY;
    made->queue = queue;
    for (size_t i = 0; i < sizeof held.objects / sizeof(void *); i++)
        made->held.objects[i] = gwi_retain(held.objects[i]);
    memcpy(made->work, work, bytes);
    gwi_request_work(made)->holder = &made->object;
    *request = made;
    return GW_OK;
}

void gwi_request_start(gw_request *request) {
    request->started = true;
    gwi_queue_start(request->queue, gwi_request_work(request));
}

gw_status gwi_request_submit(gwi_queue *queue, gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request) {
    if (!request) {
        gwi_queue_add(queue, work);
        const gw_status status = gwi_queue_wait(queue, work, GW_UNTIL_DONE);
        gwi_object_destroy_deferred();
        return status;
    }
    GWI_TRY(gwi_request_create(queue, work, bytes, held, request));
    gwi_request_start(*request);
    return GW_OK;
}

gw_status gwi_request_create_done(gw_request **request) {
    gw_request *made = gwi_object_create(&gwi_request_kind, sizeof *made);
    return GWI_KEEP_IF_OK(made ? GW_OK : GW_ERROR_MEMORY, made, request);
}

gw_status gwi_request_wait(gw_request *request, double timeout) {
    const gw_status status =
        request->queue ? gwi_queue_wait(request->queue, gwi_request_work(request), timeout) : GW_OK;
    gwi_object_destroy_deferred();
    return status;
}
