/* The pipeline of an offloaded update: down in one stream, the host's threads, up in another. */
#include "core/device/batch.h"
#include "core/optimizer/offload/engine.h"

enum { SMALLEST_TASK_BYTES = 16 << 10, TASKS_PER_THREAD = 4 };

typedef struct {
    gwi_offload *offload;
    const gwi_part *part, *end; /* the first that is not all in chunks yet */
    size_t row;                 /* its first such row */
    size_t task_bytes;
    gwi_stage *current; /* which the host is updating */
    gwi_stage *updated; /* before that, or null */
    gwi_error outcome;  /* of passing that one on */
} pipeline;

static size_t row_bytes(const gwi_part *part) {
    return part->job.width * gwi_dtype_size(part->job.dtype);
}

/* Where row `row` of a part lies in its weights. */
static size_t offset_of(const gwi_part *part, size_t row) {
    const gwi_update_job *job = &part->job;
    return (job->indices ? (size_t)job->indices[row] - job->first_row : row) * row_bytes(part);
}

/* Chooses the next chunk, which is empty after the last. */
static void cut(pipeline *self, gwi_stage *stage) {
    const size_t half = self->offload->half_bytes;
    stage->count = stage->weight_bytes = stage->gradient_bytes = 0;
    while (self->part < self->end && stage->count < GWI_MOST_PIECES) {
        const gwi_part *part = self->part;
        if (self->row == part->count) {
            self->part++;
            self->row = 0;
            continue;
        }
        const size_t room = (half - stage->weight_bytes) / row_bytes(part),
                     task = gwi_divide_up(self->task_bytes, row_bytes(part)),
                     rows = GWI_MIN(GWI_MIN(room, task), part->count - self->row),
                     bytes = gwi_round_up(rows * row_bytes(part), GWI_CACHE_LINE);
        if (!rows)
            return;
        stage->pieces[stage->count++] = (gwi_piece){
            part, self->row, self->row + rows, stage->weight_bytes, half + stage->gradient_bytes};
        stage->weight_bytes += bytes;
        stage->gradient_bytes += part->streams_gradient ? bytes : 0;
        self->row += rows;
    }
}

/* Copies a piece's weights into the device's side of the stage, or back out of it. */
static void move_weights(gwi_batch *batch, const gwi_stage *stage, const gwi_piece *piece,
                         bool in) {
    const gwi_part *part = piece->part;
    const size_t rows = part->job.indices ? 1 : piece->end - piece->begin;
    for (size_t row = piece->begin; row < piece->end; row += rows) {
        char *weights = (char *)part->job.weights + offset_of(part, row),
             *staged = stage->on_device + piece->weights + (row - piece->begin) * row_bytes(part);
        gwi_batch_copy(batch, in ? staged : weights, in ? weights : staged, rows * row_bytes(part));
    }
}

static gw_status fetch(pipeline *self, gwi_stage *stage) {
    const gwi_offload *offload = self->offload;
    const gwi_device_ops *ops = offload->device->ops;
    cut(self, stage);
    if (!stage->count)
        return GW_OK;
    GWI_TRY(ops->wait(offload->down, stage->sent));
    gwi_batch batch;
    gwi_batch_start(&batch, offload->device, offload->down);
    for (const gwi_piece *piece = stage->pieces; piece < stage->pieces + stage->count; piece++) {
        const gwi_part *part = piece->part;
        move_weights(&batch, stage, piece, true);
        if (part->streams_gradient)
            gwi_batch_copy(&batch, stage->on_device + piece->gradient,
                           (const char *)part->job.gradient + piece->begin * row_bytes(part),
                           (piece->end - piece->begin) * row_bytes(part));
    }
    GWI_TRY(gwi_batch_finish(&batch));
    GWI_TRY(ops->copy(offload->down, stage->on_host, stage->on_device, stage->weight_bytes));
    if (stage->gradient_bytes)
        GWI_TRY(ops->copy(offload->down, stage->on_host + offload->half_bytes,
                          stage->on_device + offload->half_bytes, stage->gradient_bytes));
    return ops->record(offload->down, stage->arrived);
}

static gw_status send_back(const gwi_offload *offload, const gwi_stage *stage) {
    const gwi_device_ops *ops = offload->device->ops;
    if (stage->pieces[0].part->job.formula == GWI_REFRESH)
        return GW_OK;
    GWI_TRY(ops->copy(offload->up, stage->on_device, stage->on_host, stage->weight_bytes));
    gwi_batch batch;
    gwi_batch_start(&batch, offload->device, offload->up);
    for (const gwi_piece *piece = stage->pieces; piece < stage->pieces + stage->count; piece++)
        move_weights(&batch, stage, piece, false);
    GWI_TRY(gwi_batch_finish(&batch));
    return ops->record(offload->up, stage->sent);
}

/* Where an array would start, if its byte `offset` were at `address`. */
static void *origin(const char *address, size_t offset) {
    return (void *)((uintptr_t)address - offset);
}

static void update(const gwi_kernels *kernels, const gwi_stage *stage, const gwi_piece *piece) {
    const gwi_part *part = piece->part;
    gwi_update_job job = part->job;
    if (part->streams_gradient)
        job.gradient = origin(stage->on_host + piece->gradient, piece->begin * row_bytes(part));
    const size_t rows = job.indices ? 1 : piece->end - piece->begin;
    for (size_t row = piece->begin; row < piece->end; row += rows) {
        job.weights =
            origin(stage->on_host + piece->weights + (row - piece->begin) * row_bytes(part),
                   offset_of(part, row));
        if (job.formula == GWI_REFRESH)
            job.gradient = job.weights;
        kernels->update(&job, row, row + rows);
    }
}

/* Calling the device is a task like the others, so that no thread idles meanwhile. */
static void run_task(void *user, size_t task) {
    pipeline *self = user;
    if (task) {
        update(self->offload->context->kernels, self->current, &self->current->pieces[task - 1]);
    } else if (self->updated) {
        const gw_status status = send_back(self->offload, self->updated);
        gwi_error_save(&self->outcome, status == GW_OK ? fetch(self, self->updated) : status);
    }
}

gw_status gwi_offload_sweep(gwi_offload *offload, const gwi_part *parts, size_t count) {
    const gw_context *context = offload->context;
    const size_t share = offload->half_bytes / ((size_t)context->threads * TASKS_PER_THREAD);
    pipeline self = {.offload = offload,
                     .part = parts,
                     .end = parts + count,
                     .task_bytes = gwi_round_up(GWI_MAX(share, SMALLEST_TASK_BYTES), GWI_PAGE)};
    for (size_t chunk = 0; chunk < GWI_STAGES; chunk++)
        GWI_TRY(fetch(&self, &offload->stages[chunk]));
    for (size_t chunk = 0; offload->stages[chunk % GWI_STAGES].count; chunk++) {
        self.current = &offload->stages[chunk % GWI_STAGES];
        GWI_TRY(
            gwi_device_await(offload->device, self.current->arrived, gwi_within(context->timeout)));
        gwi_thread_pool_run(context->pool, 1 + self.current->count, run_task, &self);
        if (self.outcome.status != GW_OK)
            return gwi_error_raise(&self.outcome);
        self.updated = self.current;
    }
    if (!self.updated)
        return GW_OK;
    GWI_TRY(send_back(offload, self.updated));
    return gwi_device_await(offload->device, self.updated->sent, gwi_within(context->timeout));
}
