#include "core/optimizer/muon/muon.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"
#include "core/optimizer/device/device.h"
#include "core/optimizer/muon/blas.h"
#include "core/optimizer/muon/matrices.h"

static const char purpose[] = "Muon's matrices";

/* The ranks that have a parameter, and what else parts must have alike to share a round. */
typedef struct {
    gw_group *owners; /* of the shards of this rank's copy; null if it has all */
    gw_group *copies; /* that have this rank's shard; null if no other has */
    const gwi_device *device;
    gw_dtype dtype;
} placement;

/* A part under Muon. */
typedef struct {
    gwi_part *part;
    const gw_rule_options *rule;
    gwi_matrices matrices;
    placement place;
    size_t dealt; /* of its matrices, to rounds */
} stack;

/* One matrix. */
typedef struct {
    const stack *of;
    gwi_interval elements; /* of the parameter */
} task;

typedef struct gwi_muon {
    gwi_block stack_memory, task_memory, bound_memory;
    stack *stacks;
    size_t count;
    gwi_device_block scratch[2]; /* on the host, and on the device */
} gwi_muon;

/* Task i is for owner i % owners of copy i / owners. */
typedef struct {
    gwi_site site;
    placement place;
    int owners, owner, copy; /* how many, and which this rank is */
    task *tasks;
    int count;
    /* In elements, by owner: this rank's pieces of its copy's tasks, and all pieces of its task. */
    size_t *held, *gathered;
    size_t matrix_bytes, scratch_bytes; /* of the largest */
} round_plan;

gw_status gwi_muon_admit(const gwi_parameter *parameter, const gw_rule_options *rule) {
    if (parameter->gradient_layout == GW_SPARSE || parameter->holders)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "parameter \"%s\" %s, so Muon cannot step it: give it another rule",
                        parameter->name,
                        parameter->holders ? "is tied across stages" : "has a sparse gradient");
    GWI_TRY(gwi_matrices_of(parameter->tensor, rule, parameter->name, &(gwi_matrices){0}));
    const gwi_device *device = parameter->tensor->device;
    return device ? device->ops->open_blas(device->index) : gwi_blas_open();
}

/* ---- Dealing matrices out ---- */

static gw_group *if_several(gw_group *group) {
    return group && group->size > 1 ? group : NULL;
}

static placement placement_of(const gw_optimizer *optimizer, const gwi_parameter *parameter) {
    placement place = {NULL, NULL, parameter->tensor->device, parameter->tensor->dtype};
    if (gwi_is_sharded(optimizer, parameter)) {
        place.owners = if_several(gwi_parameter_owners(optimizer->list, parameter));
        place.copies = parameter->sharding ? parameter->sharding->replicas : NULL;
    } else if (!parameter->local) {
        place.copies = if_several(optimizer->list->group);
    }
    return place;
}

static bool are_alike(placement a, placement b) {
    return a.owners == b.owners && a.copies == b.copies && a.device == b.device &&
           a.dtype == b.dtype;
}

static double cost_of(const stack *self) {
    const double side = (double)GWI_MIN(self->matrices.rows, self->matrices.columns);
    return side * (2 * (double)gwi_matrix_elements(&self->matrices) + side * side);
}

static int dearest_first(const void *left, const void *right) {
    const stack *a = left, *b = right;
    return cost_of(a) != cost_of(b) ? (cost_of(a) < cost_of(b)) * 2 - 1
                                    : a->part->index - b->part->index;
}

/* Neighbours in a stack lie on one rank, so a round takes matrices from all over it. */
static task deal(stack *self, size_t owners) {
    const size_t at = self->dealt++, stride = self->matrices.count / owners,
                 number = at < stride * owners ? at % owners * stride + at / owners : at,
                 each = gwi_matrix_elements(&self->matrices);
    return (task){self, {number * each, (number + 1) * each}};
}

/* The elements of a task that an owner has. */
static gwi_interval piece_of(const task *self, int owner) {
    if (!self)
        return (gwi_interval){0};
    const gwi_interval shard = gwi_shard_of(&self->of->part->trained->shards, owner);
    const size_t begin = GWI_MAX(shard.begin, self->elements.begin);
    return (gwi_interval){begin, GWI_MAX(begin, GWI_MIN(shard.end, self->elements.end))};
}

/* That of an owner of this rank's copy, or null. */
static const task *task_of(const round_plan *round, int owner) {
    const int number = round->copy * round->owners + owner;
    return number < round->count ? &round->tasks[number] : NULL;
}

/* Plans the next round of the stacks from `*first` on. False if they are all dealt. */
static bool next_round(const gwi_step *step, size_t *first, round_plan *round) {
    const gwi_muon *self = step->optimizer->muon;
    while (*first < self->count &&
           self->stacks[*first].dealt == self->stacks[*first].matrices.count)
        ++*first;
    if (*first == self->count)
        return false;
    const placement place = self->stacks[*first].place;
    *round = (round_plan){.site = {step->group->context->kernels, place.device, step->stream},
                          .place = place,
                          .owners = place.owners ? place.owners->size : 1,
                          .owner = place.owners ? place.owners->rank : 0,
                          .copy = place.copies ? place.copies->rank : 0,
                          .tasks = self->task_memory.data,
                          .held = self->bound_memory.data};
    round->gathered = round->held + round->owners + 1;
    const int ranks = round->owners * (place.copies ? place.copies->size : 1);
    const gw_dtype wide = gwi_dtype_widened(place.dtype);
    for (stack *each = self->stacks + *first;
         each < self->stacks + self->count && round->count < ranks; each++)
        while (are_alike(each->place, place) && each->dealt < each->matrices.count &&
               round->count < ranks) {
            round->tasks[round->count++] = deal(each, (size_t)round->owners);
            const size_t bytes = gwi_matrix_elements(&each->matrices) * gwi_dtype_size(wide);
            round->matrix_bytes = GWI_MAX(round->matrix_bytes, gwi_round_up(bytes, GWI_PAGE));
            round->scratch_bytes =
                GWI_MAX(round->scratch_bytes, gwi_orthogonalise_scratch(&each->matrices, wide));
        }
    round->held[0] = round->gathered[0] = 0;
    for (int owner = 0; owner < round->owners; owner++) {
        round->held[owner + 1] =
            round->held[owner] + gwi_length(piece_of(task_of(round, owner), round->owner));
        round->gathered[owner + 1] =
            round->gathered[owner] + gwi_length(piece_of(task_of(round, round->owner), owner));
    }
    return true;
}

/* ---- Planning ---- */

static gw_status list_stacks(gwi_step *step, const gwi_parts *parts) {
    const gw_optimizer *optimizer = step->optimizer;
    gwi_muon *self = optimizer->muon;
    for (gwi_part *part = parts->parts; part < parts->parts + parts->count; part++) {
        const gwi_parameter *parameter = part->parameter;
        const gw_rule_options *rule = &optimizer->groups[part->trained->group].rule;
        if (rule->rule != GW_MUON)
            continue;
        stack *listed = &self->stacks[self->count++];
        *listed = (stack){part, rule, .place = placement_of(optimizer, parameter)};
        GWI_TRY(gwi_matrices_of(parameter->tensor, rule, parameter->name, &listed->matrices));
        GWI_TRY(gwi_device_block_grow(&part->trained->direction, listed->place.device, step->stream,
                                      part->count * gwi_dtype_size(listed->place.dtype) + 1, 0,
                                      purpose));
        if (!parameter->local)
            step->norm.work = gwi_hash_number(step->norm.work, (uint64_t)part->index);
    }
    return GW_OK;
}

/* Two matrices, the scratch of orthogonalising, and this rank's pieces, in that order. */
static size_t bytes_of(const round_plan *round) {
    const size_t size = gwi_dtype_size(gwi_dtype_widened(round->place.dtype));
    return 2 * round->matrix_bytes + round->scratch_bytes +
           (round->place.owners ? round->held[round->owners] * size : 0);
}

gw_status gwi_muon_plan(gwi_step *step) {
    gw_optimizer *optimizer = step->optimizer;
    if (!optimizer->has_muon)
        return GW_OK;
    if (!optimizer->muon && !(optimizer->muon = gwi_allocate(1, sizeof(gwi_muon), purpose)))
        return GW_ERROR_MEMORY;
    gwi_muon *self = optimizer->muon;
    const size_t ranks = (size_t)step->group->size;
    GWI_TRY(gwi_block_reserve(&self->stack_memory, (size_t)optimizer->trained_count + 1,
                              sizeof(stack), purpose));
    GWI_TRY(gwi_block_reserve(&self->task_memory, ranks, sizeof(task), purpose));
    GWI_TRY(gwi_block_reserve(&self->bound_memory, 2 * (ranks + 1), sizeof(size_t), purpose));
    self->stacks = self->stack_memory.data;
    self->count = 0;
    GWI_TRY(list_stacks(step, &step->device));
    GWI_TRY(list_stacks(step, &step->host));
    qsort(self->stacks, self->count, sizeof(stack), dearest_first);
    round_plan round;
    for (size_t first = 0; next_round(step, &first, &round);)
        GWI_TRY(gwi_device_block_grow(&self->scratch[round.place.device != NULL],
                                      round.place.device, step->stream, bytes_of(&round), 0,
                                      purpose));
    for (size_t i = 0; i < self->count; i++)
        self->stacks[i].dealt = 0;
    return GW_OK;
}

/* ---- A round ---- */

static gwi_values own_values(const task *self, gw_dtype dtype, const void *slice,
                             gwi_interval piece) {
    return gwi_values_at((gwi_values){dtype, (char *)slice},
                         piece.begin - self->of->part->trained->slice.begin);
}

static gwi_values direction_of(const task *self, gwi_interval piece) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): callers pass a task that exists */
    return own_values(self, self->of->place.dtype, self->of->part->trained->direction.data, piece);
}

/* Moves this rank's momentum on. What is to be orthogonalised goes to `update`, if that has data.
 */
static gw_status advance(const round_plan *round, const task *self, gwi_values update,
                         gwi_values spare) {
    const gwi_site *site = &round->site;
    const gwi_update_job *job = &self->of->part->job;
    const gwi_interval piece = piece_of(self, round->owner);
    const size_t count = gwi_length(piece), bytes = count * gwi_dtype_size(spare.dtype);
    if (!count)
        return GW_OK;
    const double momentum = self->of->rule->momentum, gain = (1 - momentum) * job->gradient_factor;
    const gwi_values gradient = own_values(self, job->gradient_dtype, job->gradient, piece),
                     kept = own_values(self, spare.dtype, job->state[0], piece);
    const bool is_offloaded = self->of->part->trained->device != site->device;
    const gwi_values buffer = is_offloaded ? spare : kept;
    if (is_offloaded)
        GWI_TRY(gwi_device_upload(site->device, site->stream, buffer.data, kept.data, bytes));
    GWI_TRY(gwi_values_scale(site, buffer, buffer, count, momentum, false));
    GWI_TRY(gwi_values_scale(site, buffer, gradient, count, gain, true));
    if (is_offloaded)
        GWI_TRY(gwi_device_download(site->device, site->stream, kept.data, buffer.data, bytes));
    if (!update.data)
        return GW_OK;
    if (!self->of->rule->nesterov)
        return gwi_values_copy(site, update, buffer, count);
    GWI_TRY(gwi_values_scale(site, update, buffer, count, momentum, false));
    return gwi_values_scale(site, update, gradient, count, gain, true);
}

static gw_status all_to_all(const round_plan *round, gwi_values sent, const size_t *sent_bounds,
                            gwi_values received, const size_t *received_bounds) {
    const size_t size = gwi_dtype_size(sent.dtype);
    const gwi_operand operands[] = {{sent.data, size, .bounds = sent_bounds},
                                    {received.data, size, .bounds = received_bounds}};
    const gwi_op op = {
        .kind = GWI_ALL_TO_ALL, .device = round->place.device, .operands = operands, .count = 2};
    return gwi_call_queue(round->place.owners, purpose, &op, round->site.stream);
}

/* Between this rank's matrix and its pieces in the order of their owners, as they travel. */
static gw_status reorder(const round_plan *round, gwi_values matrix, gwi_values pieces,
                         bool into_matrix) {
    const task *mine = task_of(round, round->owner);
    for (int owner = 0; owner < round->owners; owner++) {
        const gwi_interval piece = piece_of(mine, owner);
        if (!gwi_length(piece))
            continue;
        const gwi_values whole = gwi_values_at(matrix, piece.begin - mine->elements.begin),
                         apart = gwi_values_at(pieces, round->gathered[owner]);
        GWI_TRY(gwi_values_copy(&round->site, into_matrix ? whole : apart,
                                into_matrix ? apart : whole, gwi_length(piece)));
    }
    return GW_OK;
}

/* From the ranks that have computed them to the other owners of their copy, in the weights' type.
 */
static gw_status scatter_directions(const round_plan *round, gwi_values matrix, char *spare,
                                    char *pieces) {
    const gwi_values sent = {round->place.dtype, spare}, received = {sent.dtype, pieces};
    GWI_TRY(reorder(round, matrix, sent, false));
    if (round->place.owners)
        GWI_TRY(all_to_all(round, sent, round->gathered, received, round->held));
    for (int owner = 0; owner < round->owners; owner++) {
        const gwi_interval piece = piece_of(task_of(round, owner), round->owner);
        if (gwi_length(piece))
            GWI_TRY(gwi_values_copy(
                &round->site, direction_of(task_of(round, owner), piece),
                round->place.owners ? gwi_values_at(received, round->held[owner]) : sent,
                gwi_length(piece)));
    }
    return GW_OK;
}

/* And on to the other copies. */
static gw_status broadcast_directions(const round_plan *round) {
    for (int number = 0; round->place.copies && number < round->count; number++) {
        const gwi_interval piece = piece_of(&round->tasks[number], round->owner);
        if (!gwi_length(piece))
            continue;
        const gwi_operand operand =
            gwi_operand_of(round->place.copies, direction_of(&round->tasks[number], piece).data,
                           gwi_length(piece), gwi_dtype_size(round->place.dtype));
        const gwi_op op = {.kind = GWI_BROADCAST,
                           .device = round->place.device,
                           .operands = &operand,
                           .count = 1,
                           .root = number / round->owners};
        GWI_TRY(gwi_call_queue(round->place.copies, purpose, &op, round->site.stream));
    }
    return GW_OK;
}

static gw_status run_round(const round_plan *round, char *memory) {
    const gw_dtype wide = gwi_dtype_widened(round->place.dtype);
    const gwi_values matrix = {wide, memory}, spare = {wide, memory + round->matrix_bytes};
    char *scratch = spare.data + round->matrix_bytes;
    const gwi_values pieces =
        round->place.owners ? (gwi_values){wide, scratch + round->scratch_bytes} : matrix;
    for (int number = 0; number < round->count; number++)
        GWI_TRY(advance(round, &round->tasks[number],
                        number / round->owners == round->copy
                            ? gwi_values_at(pieces, round->held[number % round->owners])
                            : (gwi_values){0},
                        spare));
    if (round->place.owners) {
        GWI_TRY(all_to_all(round, pieces, round->held, spare, round->gathered));
        GWI_TRY(reorder(round, matrix, spare, true));
    }
    const task *mine = task_of(round, round->owner);
    if (mine)
        GWI_TRY(gwi_orthogonalise(&round->site, mine->of->rule, &mine->of->matrices, matrix,
                                  spare.data, scratch));
    GWI_TRY(scatter_directions(round, matrix, spare.data, pieces.data));
    return broadcast_directions(round);
}

static gw_status run(gwi_step *step) {
    const gwi_muon *self = step->optimizer->muon;
    round_plan round;
    for (size_t first = 0; next_round(step, &first, &round);)
        GWI_TRY(run_round(&round, self->scratch[round.place.device != NULL].data));
    for (size_t i = 0; i < self->count; i++) {
        gwi_update_job *job = &self->stacks[i].part->job;
        job->gradient = self->stacks[i].part->trained->direction.data;
        job->gradient_dtype = job->dtype;
        job->gradient_factor = 1;
    }
    return step->device.count ? gwi_device_describe(step) : GW_OK;
}

gw_status gwi_muon_run(gwi_step *step) {
    if (!step->optimizer->has_muon)
        return GW_OK;
    /* Momentum that was left halfway could not be taken up again. */
    const bool was_masked = gwi_interrupt_mask(true);
    const gw_status status = run(step);
    (void)gwi_interrupt_mask(was_masked);
    return status == GW_OK ? GW_OK : gwi_group_fail(step->group, status);
}

void gwi_muon_free(gw_optimizer *optimizer) {
    gwi_muon *self = optimizer->muon;
    if (!self)
        return;
    const gwi_device *device = optimizer->list->device;
    const gwi_stream stream = gwi_default_stream(device);
    for (int i = 0; i < optimizer->trained_count; i++)
        gwi_device_block_free(&optimizer->trained[i].direction, device, stream);
    for (int i = 0; i < 2; i++)
        gwi_device_block_free(&self->scratch[i], device, stream);
    gwi_block_free(&self->stack_memory);
    gwi_block_free(&self->task_memory);
    gwi_block_free(&self->bound_memory);
    free(self);
}
