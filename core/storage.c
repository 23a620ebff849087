#include "core/context.h"
#include "core/tensor.h"

static void destroy(gwi_object *object) {
    gwi_storage *storage = (gwi_storage *)object;
    if (storage->deleter)
        storage->deleter(storage->deleter_user);
    if (storage->context)
        gwi_heap_free(gwi_link_heap(&storage->context->link), &storage->region);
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
