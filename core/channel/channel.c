/* Opening and closing channels. */
#include "core/channel/channel.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/membership/membership.h"

#include <inttypes.h>

/* A name that a group has had for one peer. Its nth opening here meets the nth at the other end. */
typedef struct gwi_channel_name {
    gwi_object object;
    struct gwi_channel_name *next; /* the group holds the first, and that owns the rest */
    uint64_t key, openings;
    atomic_bool is_open;
} channel_name;

static void destroy_names(gwi_object *first) {
    for (channel_name *name = (channel_name *)first, *next; name; name = next) {
        next = name->next;
        free(name);
    }
}

static gw_status claim_name(gw_channel *channel, int peer, uint64_t key) {
    static const gwi_kind kind = {"a channel", destroy_names};
    GWI_SCOPED_LOCK(&channel->parent->context->lock);
    channel_name **name = &channel->parent->channel_names;
    while (*name && (*name)->key != key)
        name = &(*name)->next;
    if (!*name) {
        if (!(*name = gwi_object_create(&kind, sizeof **name)))
            return GW_ERROR_MEMORY;
        (*name)->key = key;
    }
    if (atomic_exchange(&(*name)->is_open, true))
        return GWI_FAIL(GW_ERROR_STATE,
                        "%s to rank %d is still open: release it and its requests first",
                        channel->label.data, peer);
    channel->name = *name;
    return GW_OK;
}

static void destroy(gwi_object *object) {
    gw_channel *channel = (gw_channel *)object;
    gwi_progress_remove(channel);
    gwi_rendezvous_remove(channel);
    if (channel->name) {
        channel->name->openings += channel->pair != NULL;
        channel->name->is_open = false;
    }
    gwi_payload_close(&channel->sends.payload);
    gwi_payload_close(&channel->receives.payload);
    gwi_release(channel->gather_group);
    gwi_release(channel->partition);
    gwi_release(channel->pair);
    gwi_release(channel->parent);
    gwi_buffer_pool_free(&channel->buffers);
    gwi_buffer_pool_free(&channel->copies);
    free(channel->sends.header);
    free(channel->receives.header);
    free(channel);
}

const gwi_kind gwi_channel_kind = {"channel", destroy};

static gw_status check_arguments(gw_group *group, int peer, const char *name,
                                 const gw_channel_options *options) {
    GWI_TRY(gwi_name_check(name));
    if (peer < 0 || peer >= group->size || peer == group->rank)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "peer is %d, but must be another rank than %d in a group of %d", peer,
                        group->rank, group->size);
    if (options->max_message_bytes < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "max_message_bytes is %" PRId64 ", but cannot be negative",
                        options->max_message_bytes);
    if (options->device_index < -1 || options->device_index > INT32_MAX)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "device_index is %" PRId64 ", but must be a GPU's index or -1",
                        options->device_index);
    if (options->partition && options->partition->context != group->context)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "partition is a group of another context");
    return gwi_group_status(group);
}

/* All that can be refused without the peer knowing. Sets `channel` also if it then fails. */
static gw_status prepare(gw_group *group, int peer, const char *name,
                         const gw_channel_options *options, gw_channel **channel) {
    GWI_TRY(check_arguments(group, peer, name, options));
    const int parts = options->partition ? options->partition->size : 1;
    gw_channel *made = *channel = gwi_object_create(
        &gwi_channel_kind, sizeof *made + (size_t)parts * sizeof *made->exchanges);
    if (!made)
        return GW_ERROR_MEMORY;
    gwi_text_add(&made->label, "channel \"%.200s\"", name);
    pthread_mutex_init(&made->copies_lock, NULL);
    made->parent = gwi_retain(group);
    made->peer = peer > group->rank;
    made->max_message_bytes = (size_t)options->max_message_bytes;
    if (options->device_index >= 0)
        GWI_TRY(gwi_device_open((int)options->device_index, &made->device));
    made->partition = gwi_retain(options->partition);
    made->part = made->partition ? made->partition->rank : 0;
    made->parts = parts;
    made->sends.header = gwi_allocate(1, GWI_LONGEST_MESSAGE_HEADER, "a channel");
    made->receives.header = gwi_allocate(1, GWI_LONGEST_MESSAGE_HEADER, "a channel");
    if (!made->sends.header || !made->receives.header)
        return GW_ERROR_MEMORY;
    const uint64_t ends[] = {group->id, (uint64_t)GWI_MIN(peer, group->rank),
                             (uint64_t)GWI_MAX(peer, group->rank)};
    const uint64_t key = gwi_hash(gwi_hash(0, ends, sizeof ends), name, strlen(name));
    return claim_name(made, peer, key);
}

static gw_status connect_ends(gw_channel *channel, int peer) {
    gw_group *parent = channel->parent;
    if (channel->parts > 1) {
        GWI_TRY(gwi_group_duplicate(channel->partition, &channel->gather_group));
        /* Each part sends its slices to all others. */
        const gw_status status = gwi_group_contact_all(channel->gather_group);
        if (status != GW_OK)
            return gwi_group_fail(channel->gather_group, status);
    }
    const uint64_t id = gwi_hash_number(channel->name->key, channel->name->openings);
    int job_ranks[2];
    job_ranks[channel->peer] = parent->members[peer].job_rank;
    job_ranks[!channel->peer] = parent->context->link.rank;
    const gw_status status = gwi_group_open_pair(parent->context, id, job_ranks, &channel->pair);
    if (status != GW_OK)
        return channel->gather_group ? gwi_group_fail(channel->gather_group, status) : status;
    gwi_group_set_parent(channel->pair, parent);
    if (channel->gather_group)
        gwi_group_set_parent(channel->gather_group, channel->pair);
    gwi_progress_init(channel);
    return GW_OK;
}

gw_status gwi_channel_create(gw_group *group, int peer, const char *name,
                             const gw_channel_options *options, gw_channel **channel) {
    /* A released request that has since finished may be all that holds the name. */
    gwi_object_destroy_deferred();
    gw_channel *made = NULL;
    const gw_status prepared = prepare(group, peer, name, options, &made);
    gw_status status = options->partition
                           ? gwi_group_agree(options->partition, "channel_create", prepared)
                           : prepared;
    if (status == GW_OK && prepared == GW_OK)
        status = connect_ends(made, peer);
    return GWI_KEEP_IF_OK(status, made, channel);
}
