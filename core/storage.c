#include "core/context.h"
#include "core/tensor.h"

static void enlist(gwi_storage *storage) {
    gw_context *context = storage->context;
    pthread_mutex_lock(&context->lock);
    storage->link = &context->shared;
    storage->next = context->shared;
    if (storage->next)
        storage->next->link = &storage->next;
    context->shared = storage;
    pthread_mutex_unlock(&context->lock);
}

static void free_region(gwi_storage *storage) {
    gw_context *context = storage->context;
    pthread_mutex_lock(&context->lock);
    *storage->link = storage->next;
    if (storage->next)
        storage->next->link = storage->link;
    context->shared_generation++;
    pthread_mutex_unlock(&context->lock);
    gwi_heap_free(gwi_link_heap(&context->link), &storage->region);
}

static bool holds(const gwi_region *region, const void *data, size_t bytes) {
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
    return offset < region->bytes && bytes <= region->bytes - offset;
}

const gwi_storage *gwi_storage_find(gw_context *context, const void *data, size_t bytes) {
    pthread_mutex_lock(&context->lock);
    const gwi_storage *storage = context->shared;
    while (storage && !holds(&storage->region, data, bytes))
        storage = storage->next;
    pthread_mutex_unlock(&context->lock);
    return storage;
}

static void destroy(gwi_object *object) {
    gwi_storage *storage = (gwi_storage *)object;
    if (storage->deleter)
        storage->deleter(storage->deleter_user);
    if (storage->context)
        free_region(storage);
    gwi_release(storage->context);
    gwi_block_free(&storage->block);
    free(storage);
}

static const gwi_kind storage_kind = {"storage", destroy};

gw_status gwi_storage_adopt(gw_deleter_fn deleter, void *user, gwi_storage **storage) {
    gwi_storage *made = gwi_object_create(&storage_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->deleter = deleter;
    made->deleter_user = user;
    *storage = made;
    return GW_OK;
}

static gw_status allocate(gwi_storage *storage, gw_context *context, size_t bytes,
                          const char *purpose) {
    if (!context) {
        GWI_TRY(gwi_block_allocate(&storage->block, bytes, purpose));
        storage->data = storage->block.data;
        return GW_OK;
    }
    /* By rank too, since all ranks allocate in the same order and then sum each other's memory. */
    const size_t shift =
        (gwi_stagger() + (size_t)context->link.rank * 17 * GWI_CACHE_LINE) % GWI_PAGE;
    GWI_TRY(
        gwi_heap_allocate(gwi_link_heap(&context->link), shift + bytes, purpose, &storage->region));
    storage->context = gwi_retain(context);
    storage->data = storage->region.data + shift;
    enlist(storage);
    return GW_OK;
}

gw_status gwi_storage_create(gw_context *context, size_t bytes, const char *purpose,
                             gwi_storage **storage) {
    gwi_storage *made;
    GWI_TRY(gwi_storage_adopt(NULL, NULL, &made));
    const gw_status status = allocate(made, context, bytes, purpose);
    if (status == GW_OK)
        *storage = made;
    else
        gwi_release(made);
    return status;
}
