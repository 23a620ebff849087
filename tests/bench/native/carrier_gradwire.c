#include "carrier.h"
#include "must.h"

static gw_group *world;
static gw_channel *channel;
static gw_message *sent, *received;

int carrier_open(float *outgoing, int64_t count) {
    gw_context *context;
    gw_tensor *tensor;
    int32_t rank;
    must(gw_context_create(NULL, &context));
    must(gw_context_world(context, &world));
    must(gw_group_rank(world, &rank));
    must(gw_channel_create(world, !rank, "round trip", NULL, &channel));
    must(gw_message_create(&sent));
    must(gw_message_create(&received));
    must(gw_tensor_wrap(outgoing, GW_FLOAT32, 1, &count, NULL, NULL, &tensor));
    must(gw_message_add(sent, tensor, 0));
    must(gw_release(tensor));
    must(gw_release(context));
    return rank;
}

void carrier_barrier(void) {
    must(gw_barrier(world, NULL));
}

void carrier_send(void) {
    must(gw_channel_send(channel, sent, GW_STREAM_NONE, NULL));
}

const float *carrier_receive(void) {
    gw_tensor *tensor;
    gw_entry_flags flags;
    must(gw_channel_receive(channel, received, NULL, GW_STREAM_NONE, NULL));
    must(gw_message_get(received, 0, &tensor, &flags));
    const float *data = describe(tensor).data;
    must(gw_release(tensor));
    return data;
}

void carrier_close(void) {
    must(gw_release(sent));
    must(gw_release(received));
    must(gw_release(channel));
    must(gw_release(world));
}
