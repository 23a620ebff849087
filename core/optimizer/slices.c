#include "core/optimizer/slices.h"

int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index) {
    return index < optimizer->trained_count && optimizer->trained[index].member
               ? optimizer->trained[index].group
               : -1;
}

int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    const char *const names[] = {"exp_avg", "exp_avg_sq", "master"};
    void *const arrays[] = {trained->state[0], trained->state[1], trained->master};
    const int count = trained->master ? 3 : 2;
    for (int i = 0; i < count; i++)
        slices[i] = (gwi_state_slice){.name = names[i],
                                      .dtype = gwi_dtype_widened(weights->dtype),
                                      .length = weights->elements,
                                      .end = weights->elements,
                                      .data = arrays[i]};
    return count;
}
