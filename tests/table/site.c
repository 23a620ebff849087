#include "tests/table/site.h"

#include <stdlib.h>

table_site site_on_host(test_rank *self) {
    return (table_site){self, self->world, GW_DEVICE_CPU, 0, GW_STREAM_NONE, GW_STREAM_NONE, NULL};
}

gw_tensor *tensor_of(gw_dtype dtype, int dimensions, const int64_t *shape, const double *values) {
    gw_tensor *tensor = tensor_zeros(dtype, dimensions, shape);
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++)
        element_set(dtype, info.data, i, values ? values[i] : UNWRITTEN);
    return tensor;
}

gw_tensor *site_take(const table_site *site, gw_tensor *tensor) {
    return site->place ? site->place(site, tensor) : tensor;
}

double *site_read(const table_site *site, gw_tensor *tensor) {
    const gw_tensor_info info = tensor_info(tensor);
    gw_tensor *copy = tensor_zeros(info.dtype, info.dimensions, info.shape);
    OK(gw_tensor_copy(tensor, copy, site->reading));
    const void *data = tensor_data(copy);
    double *values = test_allocate(info.elements, sizeof *values);
    for (int64_t i = 0; i < info.elements; i++)
        values[i] = element_get(info.dtype, data, i);
    RELEASE(copy);
    return values;
}

void site_wait(const table_site *site) {
    gw_tensor *last = site_take(site, tensor_zeros(GW_INT8, INTS(1)));
    free(site_read(site, last));
    RELEASE(last);
}

gw_counters site_counters(const table_site *site) {
    gw_counters counters = {.size = sizeof counters};
    OK(gw_context_counters(site->self->context, &counters));
    return counters;
}
