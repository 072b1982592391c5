/* A factorisation, a solve or both, in one form: L is lower, and right-hand sides are columns. An
 * upper triangle, or a solve from the right, is the same with two strides exchanged. */
#ifndef TW_OPS_CHOLESKY_PROBLEM_H
#define TW_OPS_CHOLESKY_PROBLEM_H

#include <stdatomic.h>

#include "kernel/dense/triangle.h"
#include "ops/cholesky/walk.h"

/* All that a schedule depends on. It has no padding, so that it can be part of a key. */
typedef struct {
    int64_t order, items;
    int64_t sides;          /* right-hand sides for each matrix */
    tw_dtype stored, dtype; /* a's, and the arithmetic's */
    int32_t factors;        /* 0: `a` is L already */
    int32_t directions;     /* of the solves, as bits */
} tw_cholesky_problem;

/* `data` is NULL for one that the call lacks. */
typedef struct {
    char *data;
    tw_dtype dtype;
    int64_t row, column;
} tw_operand;

typedef struct {
    tw_cholesky_problem problem;
    bool unit;
    tw_operand operands[TW_OPERANDS];
    /* Over the matrices, and over the right-hand sides of one: its columns, and the axes of the
     * batch that share it. */
    tw_walk items, sides;
    _Atomic int64_t *failure; /* the least index * (order + 1) + info so far */
} tw_cholesky_call;

/* A solve with a triangle that is given. */
typedef struct {
    tw_side side;
    int directions;
    bool unit;
} tw_solving;

/* Checks types and shapes. Without `solving`, f->a is to be factored. */
tw_status tw_pose_cholesky(const tw_factoring *f, const tw_solving *solving,
                           tw_cholesky_call *call);

/* Checks the memory. */
tw_status tw_bind_cholesky(const tw_factoring *f, const char *name);

#endif
