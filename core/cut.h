/* How a sharded parameter's elements are divided among the ranks. */
#ifndef GWI_CUT_H
#define GWI_CUT_H

#include "core/base/memory.h"

/* Whole granules, as evenly as they go. Rank `first` has the first slice, the next rank the next.
 */
typedef struct {
    size_t elements, granule;
    int ranks, first;
} gwi_cut;

typedef struct {
    size_t begin, end;
} gwi_interval;

static inline gwi_interval gwi_cut_slice(const gwi_cut *cut, int rank) {
    const size_t granules = gwi_divide_up(cut->elements, cut->granule), ranks = (size_t)cut->ranks;
    const size_t place = (size_t)(rank + cut->ranks - cut->first) % ranks;
    const size_t each = granules / ranks, extra = granules % ranks;
    const size_t begin = place * each + GWI_MIN(place, extra), end = begin + each + (place < extra);
    return (gwi_interval){GWI_MIN(begin * cut->granule, cut->elements),
                          GWI_MIN(end * cut->granule, cut->elements)};
}

#endif
