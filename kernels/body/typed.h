/* The bodies that are compiled once for each REAL, whose vector type is REALS. */
#define VLEN (VECTOR_BYTES / sizeof(REAL)) /* elements in a vector */

#include "kernels/body/real.h"
#include "kernels/body/rows.h"
#include "kernels/body/rules.h"
#include "kernels/body/squares.h"
#include "kernels/body/sweep.h"

#include "kernels/body/bags.h"

#undef VLEN
#undef NAME
#undef REAL
#undef REALS
#undef REAL_DTYPE
#undef REAL_MIN
#undef REAL_RESCALE
