/* The columns of a batch, as one range. Items follow one another, each rounded up to whole grains,
 * so passes and slices share out a batch as they do one wide matrix. A panel stays within an item.
 *
 * Slices are cut as a task runs, so one schedule serves any number of columns. */
#ifndef TW_MATMUL_PANELS_H
#define TW_MATMUL_PANELS_H

#include "matmul/choice.h"
#include "matmul/problem.h"

static inline int64_t tw_batch_columns(int64_t grain, int64_t n, int64_t batch) {
    return batch == 1 ? n : batch * tw_round_up(n, grain);
}

/* Slices are numbered through all the passes. */
static inline int64_t tw_slice_begin(const tw_choice *choice, int64_t columns, int64_t slice) {
    const int64_t slices = choice->passes * choice->n_split;
    return slice == 0        ? 0
           : slice == slices ? columns
                             : tw_cut(columns, choice->grain, slices, slice);
}

/* Items' padding included. */
static inline int64_t tw_widest_slice(const tw_choice *choice, const tw_matmul_problem *problem) {
    const int64_t columns = tw_batch_columns(choice->grain, problem->n, problem->batch);
    return tw_min(columns, choice->grain * tw_ceil_div(tw_ceil_div(columns, choice->grain),
                                                       choice->passes * choice->n_split));
}

/* Without the padding. */
int64_t tw_slice_columns(const tw_choice *choice, const tw_matmul_problem *problem, int64_t slice);

typedef struct {
    int64_t begin, end;      /* of the slice, in the batch */
    int64_t offset, columns; /* of the panel, in the slice */
    const char *b;           /* at the panel's first column */
    char *c;
} tw_panel;

/* Stands before a slice's first panel. */
tw_panel tw_open_slice(const tw_choice *choice, const tw_matmul_call *call, int64_t slice);

bool tw_next_panel(const tw_choice *choice, const tw_matmul_call *call, tw_panel *panel);

#endif
