#include "core/runtime/request.h"

#include "core/runtime/group.h"

#include <string.h>

struct gw_request {
    gwi_object object;
    gwi_queue *queue; /* null if there never was any work */
    bool started;
    bool only_streams_wait; /* for its completion */
    gwi_held held;
    gw_status (*await)(void *object, double timeout); /* if set, on the first that is held */
    _Alignas(max_align_t) char work[];
};

gwi_work *gwi_request_work(gw_request *request) {
    return (gwi_work *)request->work;
}

static void destroy(gwi_object *object) {
    gw_request *request = (gw_request *)object;
    if (request->started && gwi_queue_abandon(request->queue, gwi_request_work(request)))
        return;
    gwi_completion *completion = &gwi_request_work(request)->completion;
    /* What it holds is the device's until then. Each later call looks again. */
    if (request->queue && !completion->holder_waits && gwi_completion_is_pending(completion)) {
        gwi_object_destroy_later(object);
        return;
    }
    gwi_completion_free(completion);
    for (size_t i = 0; i < sizeof request->held.objects / sizeof(void *); i++)
        gwi_release(request->held.objects[i]);
    free(request);
}

const gwi_kind gwi_request_kind = {"request", destroy};

gw_status gwi_request_create(gwi_queue *queue, const gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request) {
    if (!work->on_caller)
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
    gwi_work *work = gwi_request_work(request);
    request->started = true;
    if (!work->on_caller) {
        gwi_queue_start(request->queue, work);
        return;
    }
    gwi_queue_add(request->queue, work);
    (void)gwi_queue_wait(request->queue, work, GW_UNTIL_DONE); /* a wait reports it */
}

static gw_status await(gwi_queue *queue, gwi_work *work, double timeout) {
    const double since = timeout > 0 ? gwi_now() : 0;
    const gw_status status = queue ? gwi_queue_wait(queue, work, timeout) : GW_OK;
    if (status == GW_PENDING || !work->completion.event)
        return status;
    const double left = timeout > 0 ? GWI_MAX(timeout - (gwi_now() - since), 0) : timeout;
    const gw_status ended = gwi_completion_wait(&work->completion, left);
    return ended == GW_OK && status != GW_OK ? gwi_queue_wait(queue, work, 0) : ended;
}

gw_status gwi_request_submit(gwi_queue *queue, gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request) {
    if (!request) {
        gwi_queue_add(queue, work);
        const gw_status status = await(queue, work, GW_UNTIL_DONE);
        if (work->completion.event || work->completion.memory)
            gwi_completion_free(&work->completion);
        gwi_object_destroy_deferred();
        return status;
    }
    GWI_TRY(gwi_request_create(queue, work, bytes, held, request));
    gwi_request_start(*request);
    return GW_OK;
}

gw_status gwi_request_create_done(bool host_waits, gw_request **request) {
    gw_request *made = *request =
        gwi_object_create(&gwi_request_kind, sizeof *made + sizeof(gwi_work));
    if (!made)
        return GW_ERROR_MEMORY;
    made->only_streams_wait = !host_waits;
    return GW_OK;
}

gw_status gwi_request_create_for(void *object, gw_status (*await_it)(void *object, double timeout),
                                 gw_request **request) {
    GWI_TRY(gwi_request_create_done(true, request));
    (*request)->held.objects[0] = gwi_retain(object);
    (*request)->await = await_it;
    return GW_OK;
}

gw_status gwi_request_end_behind(gw_request *request, const gwi_device *device, gwi_stream stream) {
    gwi_completion *completion = &gwi_request_work(request)->completion;
    completion->device = device;
    return device ? gwi_device_mark(device, stream, &completion->event) : GW_OK;
}

gw_status gwi_request_wait(gw_request *request, double timeout) {
    const gw_status status = request->only_streams_wait ? GW_OK
                             : request->await
                                 ? request->await(request->held.objects[0], timeout)
                                 : await(request->queue, gwi_request_work(request), timeout);
    gwi_object_destroy_deferred();
    return status;
}

gw_status gwi_request_wait_stream(gw_request *request, gw_stream stream) {
    if (request->await)
        return gwi_request_wait(request, GW_UNTIL_DONE);
    gwi_work *work = gwi_request_work(request);
    gwi_completion *completion = &work->completion;
    gw_status status = request->queue ? gwi_queue_wait(request->queue, work, GW_UNTIL_DONE) : GW_OK;
    /* After a failure, only the end of the work tells whether it was spoilt. */
    if (status != GW_OK || stream == GW_STREAM_NONE ||
        (completion->group && completion->group->failed))
        status = await(request->queue, work, GW_UNTIL_DONE);
    else if (completion->event)
        status = completion->device->ops->wait(gwi_device_stream(completion->device, stream),
                                               completion->event);
    gwi_object_destroy_deferred();
    return status;
}
