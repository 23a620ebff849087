#include "core/whereabouts.h"

#include "core/base/dtype.h"

#include <inttypes.h>

void gwi_whereabouts_describe(const gw_context *context, int job_rank, gwi_text *text) {
    gwi_activity last;
    gwi_text_add(text, "; rank %d ", job_rank);
    if (!gwi_presence_activity(&context->link, job_rank, &last)) {
        gwi_text_add(text, "has not answered");
        return;
    }
    if (!last.name[0]) {
        gwi_text_add(text, "has begun no work since it joined");
        return;
    }
    if (last.awaited >= 0)
        gwi_text_add(text, "was waiting for rank %" PRId64 " in ", last.awaited);
    else
        gwi_text_add(text, "last began ");
    gwi_text_add(text, "%.*s", (int)sizeof last.name, last.name);
    if (last.dtype)
        gwi_text_add(text, " of %" PRIu64 " %s", last.count, gwi_dtype_name(last.dtype));
}
