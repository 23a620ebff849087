/* Lanes between ranks of one host. */
#pragma once

#include "transport/lane.h"
#include "transport/shm/heap.h"

/* This side's `in_key` is the other side's `out_key`. */
gw_status gwi_shm_lane_open(gwi_heap *own, gwi_heap *peer, uint64_t in_key, uint64_t out_key,
                            size_t frame_bytes, gwi_lane **lane);
