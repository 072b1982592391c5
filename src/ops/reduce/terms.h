/* The terms of a reduction: *rows* to be reduced by *columns* to be kept, and the order of
 * combining.
 *
 * Kernels work across columns. Where only a few columns lie side by side, `fold` rows of `period`
 * columns are taken as one long row, whose state is halved down to `period` results afterwards. A
 * sum along the innermost axis is the case of period 1.
 *
 * Eight such rows make a *leaf*. A *unit* is a leaf, or with folding a few leaves and their
 * halving; where it can, such a unit takes each long row to one result and halves those. Units are
 * combined as the one binary tree that splits n at the greatest power of two below it. An aligned
 * run of 2^j units is a subtree, so cutting there changes no bit of the result. */
#ifndef TW_OPS_REDUCE_TERMS_H
#define TW_OPS_REDUCE_TERMS_H

#include "base/sizes.h"
#include "kernel/reduce/reduce.h"
#include "ops/reduce/problem.h"

/* Enough that halving costs little beside them. */
enum { TW_FOLDED_UNIT_LEAVES = 16, TW_FOLDED_UNIT_ROWS = TW_FOLDED_UNIT_LEAVES * TW_LEAF_ROWS };

/* Strides count bytes. In a list the innermost comes last, and there is at least one. */
typedef struct {
    int64_t length, stride, out_stride;
} tw_dimension;

typedef struct {
    int64_t rows, run;    /* in all, and in the innermost dimension */
    int64_t fold, period; /* a fold of 1 is none, and then the period is 1 */
    bool by_runs; /* each column is one short run, and one unit, which the kernel takes whole */
} tw_folding;

/* A long row stays within one run, whose last may be padded. */
static inline int64_t tw_long_rows_in_run(const tw_folding *f) {
    return tw_ceil_div(f->run, f->fold);
}

static inline int64_t tw_units(const tw_folding *f) {
    if (f->fold == 1)
        return tw_ceil_div(f->rows, TW_LEAF_ROWS);
    if (f->by_runs)
        return 1;
    return tw_ceil_div(f->rows / f->run * tw_long_rows_in_run(f), TW_FOLDED_UNIT_ROWS);
}

/* The rows in the units before `unit`. */
static inline int64_t tw_rows_before(const tw_folding *f, int64_t unit) {
    if (unit >= tw_units(f))
        return f->rows;
    if (f->fold == 1)
        return unit * TW_LEAF_ROWS;
    const int64_t long_row = unit * TW_FOLDED_UNIT_ROWS, in_run = tw_long_rows_in_run(f);
    return long_row / in_run * f->run + long_row % in_run * f->fold;
}

/* Halving starts from a power of two. */
static inline int64_t tw_halved_width(const tw_folding *f) {
    return f->fold == 1 ? 1 : f->period << (64 - __builtin_clzll((uint64_t)f->fold - 1));
}

/* Chooses the folding for `rows` rows with these innermost dimensions, on tiles with caches or
 * without. */
tw_folding tw_choose_folding(const tw_reduce_problem *problem, bool cached, int64_t rows,
                             const tw_dimension *reduced, const tw_dimension *kept);

/* The byte offsets of the i-th point of some dimensions: in the input, and in the output. */
static inline tw_dimension tw_locate(const tw_dimension *dimensions, int rank, int64_t i) {
    tw_dimension at = {0};
    for (const tw_dimension *d = dimensions + rank; i > 0;) {
        d--;
        const int64_t outer = i < d->length ? 0 : i / d->length, index = i - outer * d->length;
        at.stride += index * d->stride;
        at.out_stride += index * d->out_stride;
        i = outer;
    }
    return at;
}

#endif
