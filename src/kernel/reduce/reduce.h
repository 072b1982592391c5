/* The kernels of reductions. They combine rows element by element, and know nothing of axes.
 *
 * A *state* is a row of partial results in scratch. A logsumexp's has two planes, `plane` bytes
 * apart: the greatest term m, and the sum of exp(term - m) over the other terms. Leaving out the 1
 * keeps tiny terms, and that sum is held times 2^TW_LOGSUMEXP_LIFT, which keeps subnormal ones.
 * Scratch rows have TW_SLACK after them, which kernels may read and overwrite. */
#ifndef TW_KERNEL_REDUCE_REDUCE_H
#define TW_KERNEL_REDUCE_REDUCE_H

#include "simd/isa.h"

enum {
    TW_LEAF_ROWS = 8,
    TW_LEAST_LEAF_BYTES = 64, /* the widest vector */
};

#define TW_LOGSUMEXP_LIFT(dtype) ((dtype) == TW_F32 ? 40 : 72)

/* The numbers in a partial result: a logsumexp keeps a maximum and a sum. */
static inline int64_t tw_planes_of(tw_reduce_op op) {
    return op == TW_LOGSUMEXP ? 2 : 1;
}

typedef struct {
    tw_dtype dtype; /* of terms and states: f32, f64, an integer or bool */
    tw_reduce_op op;
    int planes;
    union {
        float f32;
        double f64;
        int64_t bits;
    } identity; /* a term that changes no result, not even the sign of a zero */

    /* The state of 2, 4 or 8 rows of terms, combined as a balanced tree. It reads exactly `bytes`
     * of each, which are at least TW_LEAST_LEAF_BYTES. */
    void (*leaf)(const char *const *rows, int count, int64_t bytes, char *state, int64_t plane);

    /* state = state op other. */
    void (*merge)(char *state, const char *other, int64_t bytes, int64_t plane);

    /* Merges a state's second half into its first, until `kept` bytes are left. */
    void (*halve)(char *state, int64_t bytes, int64_t kept, int64_t plane);

    /* The state of `count` runs of `bytes` each, `stride` apart: one result for each run. A run has
     * at least four terms, or in a logsumexp TW_LEAST_LEAF_BYTES. `identity` is a row of it. */
    void (*runs)(const char *data, int64_t stride, int64_t count, int64_t bytes,
                 const void *identity, char *state, int64_t plane);

    /* Makes a row of terms from elements of any type that converts, `stride` bytes apart. It
     * may write into the slack. */
    void (*widen)(const char *from, tw_dtype dtype, int64_t stride, int64_t count, char *to);
} tw_fold_kernel;

/* Divides a state of reals in place. */
typedef void tw_divide_kernel(char *state, int64_t count, int64_t divisor);

/* Replaces each x, which is finite and not negative, or else NaN, with log(1 + x). */
typedef void tw_log1p_kernel(char *x, int64_t count);

/* Reals have every op but mean, all and any; 64-bit integers sums, products, min and max; other
 * integers min and max; and bools all and any. */
const tw_fold_kernel *tw_find_fold_kernel(tw_isa isa, tw_dtype dtype, tw_reduce_op op);

#endif
