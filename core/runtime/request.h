/* The handle of asynchronous work. */
#pragma once

#include "core/runtime/queue.h"

extern const gwi_kind gwi_request_kind;

/* What must outlive a piece of work. The first keeps its queue alive; the others may be null. */
typedef struct {
    void *objects[3];
} gwi_held;

/*
 * Runs the struct of `bytes` bytes that starts with `work`. With a null `request` it does so in
 * place and waits. Otherwise it starts a copy, so the struct must not point into itself. Work that
 * is `on_caller` has then been done too, but for what it has queued on a device.
 */
gw_status gwi_request_submit(gwi_queue *queue, gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request);

/* The same in two steps, for callers that must not fail once they have changed something. */
gw_status gwi_request_create(gwi_queue *queue, const gwi_work *work, size_t bytes, gwi_held held,
                             gw_request **request);
void gwi_request_start(gw_request *request);

/* A request for work that is in no queue. It holds `object`, and a wait calls `await_it` on that.
 */
gw_status gwi_request_create_for(void *object, gw_status (*await_it)(void *object, double timeout),
                                 gw_request **request);

/* The copy that it runs. */
gwi_work *gwi_request_work(gw_request *request);

/* A request for work that is done within its call. Only with `host_waits` can it be pending. */
gw_status gwi_request_create_done(bool host_waits, gw_request **request);
/* Lets it end with what `stream` holds now. A null `device` holds nothing. */
gw_status gwi_request_end_behind(gw_request *request, const gwi_device *device, gwi_stream stream);

gw_status gwi_request_wait(gw_request *request, double timeout);
gw_status gwi_request_wait_stream(gw_request *request, gw_stream stream);
