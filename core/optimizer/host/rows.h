/* Merging a sparse gradient's repeated rows on the host. */
#ifndef GWI_OPTIMIZER_HOST_ROWS_H
#define GWI_OPTIMIZER_HOST_ROWS_H

#include "core/optimizer/step.h"

gw_status gwi_host_merge_rows(const gwi_step *step, gwi_part *part);

#endif
