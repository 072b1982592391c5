/* The SDDMM microkernels' arguments, and the prices of their instructions. They read a stream
 * without values. For each row of a group and each step, they write the scaled dot product of that
 * row of X with that row of B, which is Y's transpose. A row's results are contiguous. */
#ifndef TW_KERNEL_SDDMM_SDDMM_H
#define TW_KERNEL_SDDMM_SDDMM_H

#include "kernel/stream.h"

struct tw_sddmm_args {
    tw_stream stream;
    tw_b_panel b;
    const char *x; /* contiguous rows */
    int64_t x_row;
    const int64_t *row_map; /* NULL, or each row's place in `x` */
    double scale;
    char *results;
    /* For each row of each group, where it starts in `results`. NULL: each follows the last. */
    const int32_t *starts;
    /* NULL, or a bit for each place, counted step by step from `first_place`. Only those whose bit
     * is set are stored, with no gaps between them. */
    const uint8_t *filled;
    int64_t first_place;
    bool prefetch; /* B is read in place, and is not in cache */
};

/* clang-format off */
#define TW_SDDMM_COSTS(X)                                                                          \
    X(SAMPLED_SUM,   "sampled_sum",   1.5) /* the direct kernel's sum across lanes */              \
    X(SAMPLED_PLACE, "sampled_place", 0.5) /* storing one result */                                \
    X(PADDED_PLACE,  "padded_place",  4)   /* or one by one, among padding or scattered */
/* clang-format on */

#endif
