/*
 * 8-bit optimizer state, which is "packed" into blocks of 64 elements. Blocks start anew in each
 * row of a table. A block has a plane for the master of 16-bit weights, and then one for each of
 * the rule's arrays. A plane is a 32-bit header and a byte for each element, padded to four.
 * Zeros are the state before the first step. Checkpoints hold this layout, so it can never change.
 *
 * All rounding is stochastic, or an update below half a code's spacing would be lost in every step.
 * The random numbers depend only on the step and the element, and so not on who computes it.
 */
#pragma once

#include "kernels/anywhere.h"

#include <Random123/philox.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GWI_PACKED_BLOCK = 64, GWI_PACKED_HEADER = 4, GWI_MOST_MOMENTS = 2 };

/* Of one plane of one row, or of all its blocks before element `elements`, if that starts one. */
GWI_ANYWHERE size_t gwi_plane_bytes(size_t elements) {
    return (elements + GWI_PACKED_BLOCK - 1) / GWI_PACKED_BLOCK * GWI_PACKED_HEADER +
           (elements + 3) / 4 * 4;
}

/* The same for whole rows. A `width` of 1 stands for a tensor that is one long row. */
GWI_ANYWHERE size_t gwi_packed_bytes(size_t elements, size_t width, int planes) {
    return (size_t)planes *
           (width > 1 ? elements / width * gwi_plane_bytes(width) : gwi_plane_bytes(elements));
}

/* For the block that starts at `element` of the whole tensor. Planes take its two words in turn. */
GWI_ANYWHERE philox2x32_ctr_t gwi_block_randomness(int64_t step, uint64_t element) {
    const philox2x32_ctr_t counter = {{(uint32_t)element, (uint32_t)(element >> 32)}};
    const philox2x32_key_t key = {{(uint32_t)step}};
    return philox2x32_R(7, counter, key);
}

/* Element i of a block adds i % GWI_DITHERS times this to its word, and takes the low bits. */
#define GWI_WEYL_STEP 0x9e3779b9U
enum { GWI_DITHERS = 16 };

/*
 * ---- Moments ----
 *
 * A code is the leading bits of a float, counted from the block's base: magnitude = base +
 * (code << shift), as integers. So its error is relative, and an element that is rarely touched
 * keeps its size beside a busy one. Code 0 is zero. The first moment has a sign, and 7 bits left.
 * The header is the base, with the shift in its low byte.
 */
enum {
    GWI_SMALLEST_NORMAL = 0x00800000,
    GWI_LARGEST_MOMENT = 0x7d800000, /* 2^124, which leaves room to round up */
    GWI_LEAST_SHIFT = 8,
    /* Four codes to an octave. A first moment below 2^-31 of its block's largest is zero. */
    GWI_MOST_SIGNED_SHIFT = 21
};

/* Adding this orders magnitudes as signed numbers, with those that count as zero last. */
#define GWI_ZEROS_LAST (0x80000000U - GWI_SMALLEST_NORMAL)

/*
 * The finest codes that span these magnitudes, of which `least` has had GWI_ZEROS_LAST added. The
 * base is a multiple of their spacing, so a value that has not changed is not rounded again.
 */
GWI_ANYWHERE uint32_t gwi_moment_header(uint32_t least, uint32_t greatest, bool is_signed) {
    const uint32_t codes = is_signed ? 127 : 255, low = least - GWI_ZEROS_LAST;
    if (greatest < GWI_SMALLEST_NORMAL)
        return GWI_SMALLEST_NORMAL | GWI_LEAST_SHIFT;
    const uint32_t spacing = (greatest - low) / codes | 1U << (GWI_LEAST_SHIFT - 1);
#ifdef __CUDA_ARCH__
    uint32_t shift = 32 - __clz(spacing);
#else
    uint32_t shift = 32 - (uint32_t)__builtin_clz(spacing);
#endif
    shift += ((greatest - 1) >> shift) + 2 - (low >> shift) > codes;
    if (is_signed && shift > GWI_MOST_SIGNED_SHIFT)
        return (((greatest - 1) >> GWI_MOST_SIGNED_SHIFT) + 1 - codes) << GWI_MOST_SIGNED_SHIFT |
               GWI_MOST_SIGNED_SHIFT;
    return ((low >> shift) - 1) << shift | shift;
}

/*
 * ---- Masters ----
 *
 * A master is its 16-bit weight and a signed byte, the "residual", that goes on where the weight's
 * bits end. So it rounds to that weight, whatever the user has written there.
 *
 * The header has the sum of the weights' bits. Another sum means that the user has written to the
 * block, whose residuals are then dropped, but only the first time: a mask or a clamp writes again
 * and again, and must not cost the other weights their small updates. The lowest bit remembers it.
 */
GWI_ANYWHERE bool gwi_keeps_residuals(uint32_t header, uint32_t sum) {
    return header >> 8 == sum || (header & 1);
}

GWI_ANYWHERE uint32_t gwi_master_header(uint32_t header, uint32_t sum_before, uint32_t sum) {
    return sum << 8 | (header && header >> 8 != sum_before) | (header & 1);
}
