/* POTRF, and what follows from it, in one canonical form: L is lower, and right-hand sides are
 * columns. An upper triangle, or a solve from the right, is the same with two strides exchanged. */
#ifndef TW_OPS_CHOLESKY_PROBLEM_H
#define TW_OPS_CHOLESKY_PROBLEM_H

#include <stdatomic.h>

#include "kernel/dense/dense.h"
#include "tensor/nest.h"

/* The inputs, of which TW_MU is a Gaussian's mean, and then the outputs. TW_INDEX has no memory: it
 * numbers the matrices in row-major order. */
enum { TW_A, TW_B, TW_MU, TW_FACTOR, TW_X, TW_INFO, TW_LOGDET, TW_INDEX };
_Static_assert((int)TW_INDEX < (int)TW_NEST_OPERANDS, "a loop has a stride for each operand");

/* What X is: the solution; A's inverse, without a B; or one number for each vector of B, which is
 * the squared norm of L^-1 (b - mean), or the Gaussian log-density that follows from that. */
typedef enum { TW_SOLUTION, TW_INVERSE, TW_DISTANCES, TW_DENSITIES } tw_cholesky_result;

/* What a public call asks for. */
typedef struct {
    const tw_tensor *tensors[TW_INDEX]; /* NULL: absent */
    tw_triangle triangle;
    bool factors; /* or else A is L already */
    bool right, unit;
    int directions; /* of the solves, as bits */
    tw_cholesky_result result;
} tw_cholesky_args;

/* All that a schedule depends on. It has no padding, so that it can be part of a key. */
typedef struct {
    int64_t order, items, nrhs; /* nrhs: for each matrix */
    tw_dtype stored, dtype;     /* A's, and the arithmetic's */
    int32_t factors, directions;
    int64_t result;
} tw_cholesky_problem;

typedef struct {
    tw_cholesky_problem problem;
    bool unit;
    tw_strided operands[TW_INDEX]; /* `data` is NULL for an absent one */
    /* Loops over the matrices, and over one matrix's right-hand sides: B's columns, and the batch
     * axes along which A is broadcast. */
    tw_nest items, rhs;
    _Atomic int64_t *failure; /* the least index * (order + 1) + info so far */
} tw_cholesky_call;

/* Checks types and shapes, and makes the canonical form. */
tw_status tw_check_cholesky_shapes(const tw_cholesky_args *args, tw_cholesky_call *call);

tw_status tw_check_cholesky_memory(const tw_cholesky_args *args);

#endif
