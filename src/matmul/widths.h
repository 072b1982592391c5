/* Calls that plan for themselves run a product by the schedule of a width near its own. */
#ifndef TW_MATMUL_WIDTHS_H
#define TW_MATMUL_WIDTHS_H

#include "matmul/problem.h"

/* Widths that would be cut alike share a plan: wide ones agree in their four leading bits. */
static inline int64_t tw_planned_width(int64_t n) {
    enum { EXACT = 64, LEADING_BITS = 4, WIDEST = 1 << 16 };
    if (n <= EXACT || n >= WIDEST)
        return tw_min(n, WIDEST);
    return tw_round_up(n, 1 << (64 - __builtin_clzll((uint64_t)n) - LEADING_BITS));
}

/* A pattern that expects any width has a plan for each of a few classes: part of a vector, one
 * vector, one panel, and panels enough to share out. */
enum { TW_WIDTH_CLASSES = 4 };

static inline int64_t tw_class_width(int i) {
    static const int64_t widths[TW_WIDTH_CLASSES] = {4, 16, 64, 128};
    return widths[i];
}

static inline void tw_widen_to_class(tw_matmul_problem *problem) {
    /* One column passes for a row-major matrix, but it is to go with the wider ones of its side. */
    if (problem->n == 1 && problem->side == TW_RIGHT)
        problem->b_order = problem->c_order = TW_BY_COLUMNS;
    int i = 0;
    while (i + 1 < TW_WIDTH_CLASSES && tw_class_width(i) < problem->n * problem->batch)
        i++;
    problem->n = tw_class_width(i);
    problem->batch = 1;
}

#endif
