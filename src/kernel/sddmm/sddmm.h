/* The SDDMM microkernels' arguments, and the prices of their instructions. They read a stream
 * without values. For each place where a value would be, they write the dot product of that row
 * of X with that row of B, which is Y's transpose. */
#ifndef TW_KERNEL_SDDMM_SDDMM_H
#define TW_KERNEL_SDDMM_SDDMM_H

#include "kernel/stream.h"

struct tw_sddmm_args {
    tw_stream stream;
    tw_b_panel b;
    const char *x; /* contiguous rows */
    int64_t x_row;
    const int64_t *row_map; /* NULL, or each row's place in `x` */
    char *results;          /* up to eight steps past the last are overwritten too */
    bool prefetch;          /* B is read in place, and is not in cache */
};

/* clang-format off */
#define TW_SDDMM_COSTS(X)                                                                          \
    X(SAMPLED_SUM,   "sampled_sum",   5) /* the horizontal sum of one result */                    \
    X(SAMPLED_PLACE, "sampled_place", 2) /* scattering it to its entry */                          \
    X(PADDED_PLACE,  "padded_place",  5) /* the same from a dense tile; fitted on Zen 4 */
/* clang-format on */

#endif
