/* One tile's share of an SDDMM, and SDDMM as the planner knows it.
 *
 * A microkernel stores straight to the entries, if each row of each group is one run of them and
 * the result has the kernel's type. Otherwise it leaves its results in scratch, in the order of its
 * stream, and they are scattered from there. With one slice of one panel that is done at once. With
 * more, each slice accumulates its own copy of all the results in shared scratch, and the combine
 * stage adds those. */
#ifndef TW_OPS_SDDMM_TASK_H
#define TW_OPS_SDDMM_TASK_H

#include "sparse/product/loops.h"

typedef struct {
    tw_product_call product; /* B is Y's transpose */
    const char *x;           /* in B's type */
    int64_t x_row, x_column;
    double scale;
    char *results; /* in the pattern's order */
} tw_sddmm_call;

/* The last two axes of `b` and `x` are their rows and the depth. */
tw_sddmm_call tw_sddmm_call_for(const tw_tensor *b, const tw_tensor *x, double scale,
                                char *results);

/* How many results are scattered at a time, unless one group has more. */
enum { TW_RESULTS_AT_ONCE = 2048 };

void tw_run_sddmm_task(tw_tile *tile, int64_t task);

/* `results` is the most that a group has. */
int64_t tw_sddmm_scratch_bytes(const tw_config *config, int64_t band_rows, int64_t results);

extern const tw_product tw_sddmm_product; /* operation.c */

#endif
