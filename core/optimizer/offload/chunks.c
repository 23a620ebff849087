/* The pipeline of an offloaded update: down in one stream, the host's threads, up in another. */
#include "core/device/batch.h"
#include "core/optimizer/offload/offload.h"

enum { SMALLEST_TASK_BYTES = 16 << 10, TASKS_PER_THREAD = 4 };

typedef struct {
    gwi_staging staging;
    gwi_offload *offload;
    const gwi_part *part, *end; /* the first that is not all in chunks yet */
    size_t row;                 /* its first such row */
    size_t task_bytes;
    size_t current;    /* the chunk that the host is updating */
    char *buffer;      /* which holds it */
    gwi_error outcome; /* of passing the one before it on */
} pipeline;

/* Where row `row` of a part lies in its weights. */
static size_t offset_of(const gwi_part *part, size_t row) {
    const gwi_update_job *job = &part->job;
    return (job->indices ? (size_t)job->indices[row] - job->first_row : row) *
           gwi_part_row_bytes(part);
}

/* Chooses the next chunk, which is empty after the last. */
static void choose_rows(pipeline *self, gwi_chunk *chunk) {
    const size_t half = self->offload->half_bytes;
    chunk->count = chunk->weight_bytes = chunk->gradient_bytes = 0;
    while (self->part < self->end && chunk->count < GWI_MOST_TASKS) {
        const gwi_part *part = self->part;
        if (self->row == part->count) {
            self->part++;
            self->row = 0;
            continue;
        }
        const size_t fitting = (half - chunk->weight_bytes) / gwi_part_row_bytes(part),
                     room = part->job.width > 1 ? fitting : fitting - fitting % GWI_PACKED_BLOCK,
                     task_rows = gwi_divide_up(self->task_bytes, gwi_part_row_bytes(part)),
                     rows = GWI_MIN(GWI_MIN(room, task_rows), part->count - self->row),
                     bytes = gwi_round_up(rows * gwi_part_row_bytes(part), GWI_CACHE_LINE);
        if (!rows)
            return;
        chunk->tasks[chunk->count++] = (gwi_offload_task){
            part, self->row, self->row + rows, chunk->weight_bytes, half + chunk->gradient_bytes};
        chunk->weight_bytes += bytes;
        chunk->gradient_bytes += part->downloads_gradient ? bytes : 0;
        self->row += rows;
    }
}

/* Copies a task's weights into the device's side of the chunk, or back out of it. */
static void move_weights(gwi_batch *batch, const gwi_chunk *chunk, const gwi_offload_task *task,
                         bool in) {
    const gwi_part *part = task->part;
    const size_t rows = part->job.indices ? 1 : task->end - task->begin;
    for (size_t row = task->begin; row < task->end; row += rows) {
        char *weights = (char *)part->job.weights + offset_of(part, row),
             *staged =
                 chunk->on_device + task->weights + (row - task->begin) * gwi_part_row_bytes(part);
        gwi_batch_copy(batch, in ? staged : weights, in ? weights : staged,
                       rows * gwi_part_row_bytes(part));
    }
}

static gwi_chunk *chunk_at(const pipeline *self, size_t number) {
    return &self->offload->chunks[number % GWI_OFFLOAD_CHUNKS];
}

static gw_status download(gwi_staging *staging, size_t number, char *buffer) {
    pipeline *self = (pipeline *)staging;
    const gwi_offload *offload = self->offload;
    const gwi_device_ops *ops = offload->device->ops;
    gwi_chunk *chunk = chunk_at(self, number);
    choose_rows(self, chunk);
    if (!chunk->count) {
        staging->chunks = number;
        return GW_OK;
    }
    gwi_batch batch;
    gwi_batch_start(&batch, offload->device, offload->down);
    for (const gwi_offload_task *task = chunk->tasks; task < chunk->tasks + chunk->count; task++) {
        const gwi_part *part = task->part;
        move_weights(&batch, chunk, task, true);
        if (part->downloads_gradient)
            gwi_batch_copy(&batch, chunk->on_device + task->gradient,
                           (const char *)part->job.gradient +
                               task->begin * gwi_part_row_bytes(part),
                           (task->end - task->begin) * gwi_part_row_bytes(part));
    }
    GWI_TRY(gwi_batch_finish(&batch));
    GWI_TRY(ops->copy(offload->down, buffer, chunk->on_device, chunk->weight_bytes));
    if (!chunk->gradient_bytes)
        return GW_OK;
    return ops->copy(offload->down, buffer + offload->half_bytes,
                     chunk->on_device + offload->half_bytes, chunk->gradient_bytes);
}

static gw_status upload(gwi_staging *staging, size_t number, char *buffer) {
    const gwi_offload *offload = ((pipeline *)staging)->offload;
    const gwi_chunk *chunk = chunk_at((pipeline *)staging, number);
    const gwi_device_ops *ops = offload->device->ops;
    GWI_TRY(ops->copy(offload->up, chunk->on_device, buffer, chunk->weight_bytes));
    gwi_batch batch;
    gwi_batch_start(&batch, offload->device, offload->up);
    for (const gwi_offload_task *task = chunk->tasks; task < chunk->tasks + chunk->count; task++)
        move_weights(&batch, chunk, task, false);
    return gwi_batch_finish(&batch);
}

/* Where an array would start, if its byte `offset` were at `address`. */
static void *origin(const char *address, size_t offset) {
    return (void *)((uintptr_t)address - offset);
}

static void update(const gwi_offload *offload, char *buffer, const gwi_offload_task *task) {
    const gwi_part *part = task->part;
    gwi_part_fetch_state(offload->optimizer, part, task->begin, task->end);
    gwi_update_job job = part->job;
    if (part->downloads_gradient)
        job.gradient = origin(buffer + task->gradient, task->begin * gwi_part_row_bytes(part));
    const size_t rows = job.indices ? 1 : task->end - task->begin;
    for (size_t row = task->begin; row < task->end; row += rows) {
        job.weights =
            origin(buffer + task->weights + (row - task->begin) * gwi_part_row_bytes(part),
                   offset_of(part, row));
        if (job.formula.body == GWI_REFRESH)
            job.gradient = job.weights;
        offload->context->kernels->update(&job, row, row + rows);
    }
}

/* Calling the device is a task like the others, so that no thread idles meanwhile. */
static void run_task(void *user, size_t task) {
    pipeline *self = user;
    if (task)
        update(self->offload, self->buffer, &chunk_at(self, self->current)->tasks[task - 1]);
    else
        gwi_error_save(&self->outcome, gwi_staging_recycle(&self->staging, self->current));
}

static gw_status process(gwi_staging *staging, size_t number, char *buffer) {
    pipeline *self = (pipeline *)staging;
    self->current = number;
    self->buffer = buffer;
    gwi_thread_pool_run(self->offload->context->pool, 1 + chunk_at(self, number)->count, run_task,
                        self);
    return self->outcome.status == GW_OK ? GW_OK : gwi_error_raise(&self->outcome);
}

gw_status gwi_offload_update(gwi_offload *offload, const gwi_part *parts, size_t count) {
    const gw_context *context = offload->context;
    const size_t share = offload->half_bytes / ((size_t)context->threads * TASKS_PER_THREAD);
    pipeline self = {.staging = {.down = offload->down,
                                 .up = offload->up,
                                 .deadline = gwi_within(context->timeout),
                                 .buffers = offload->pinned,
                                 .depth = GWI_OFFLOAD_CHUNKS,
                                 .chunks = SIZE_MAX,
                                 .download = download,
                                 .process = process,
                                 .upload = parts->job.formula.body == GWI_REFRESH ? NULL : upload,
                                 .process_recycles = true},
                     .offload = offload,
                     .part = parts,
                     .end = parts + count,
                     .task_bytes = gwi_round_up(GWI_MAX(share, SMALLEST_TASK_BYTES), GWI_PAGE)};
    GWI_TRY(gwi_staging_run(&self.staging));
    return gwi_staging_await(&self.staging);
}
