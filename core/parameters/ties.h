/* Parameters of which several pipeline stages each hold a copy. */
#ifndef GWI_PARAMETERS_TIES_H
#define GWI_PARAMETERS_TIES_H

#include "core/parameters/parameters.h"

gw_status gwi_parameters_tie(gw_parameters *list, int32_t index, gw_group *holders);
gw_status gwi_parameters_sum_tied(gw_parameters *list, gw_stream stream);

#endif
