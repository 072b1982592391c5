/* Rows combined element by element. A `vec` is only the container here: the f64 set also serves
 * int64, and the f32 set bools, which are bytes of 0 or 1. */
#ifndef TW_KERNEL_REDUCE_FOLD_H
#define TW_KERNEL_REDUCE_FOLD_H

#include "base/sizes.h"
#include "kernel/epilogue/exp.h"
#include "kernel/reduce/reduce.h"

/* Constant wherever it is passed. */
typedef struct {
    tw_dtype dtype;
    tw_reduce_op op;
} fold_kind;

TW_INLINE vec fold_integers(tw_reduce_op op, vec x, vec y) {
    typedef int64_t with_sign __attribute__((vector_size(VECTOR_BYTES)));
    const vec_bits a = (vec_bits)x, b = (vec_bits)y, less = (vec_bits)((with_sign)x < (with_sign)y);
    switch (op) {
    case TW_PROD: return (vec)(a * b);
    case TW_MIN: return (vec)(b ^ ((a ^ b) & less));
    case TW_MAX: return (vec)(a ^ ((a ^ b) & less));
    case TW_ALL: return (vec)(a & b);
    case TW_ANY: return (vec)(a | b);
    default: return (vec)(a + b);
    }
}

/* vec_min and vec_max pass on a NaN in b. One in a is made anew, from all ones. */
TW_INLINE vec fold_two(fold_kind kind, vec a, vec b) {
    if (kind.dtype == TW_I64 || kind.dtype == TW_BOOL)
        return fold_integers(kind.op, a, b);
    const vec_bits nan = (vec_bits)(a != a); /* NOLINT(misc-redundant-expression) */
    switch (kind.op) {
    case TW_PROD: return a * b;
    case TW_MIN: return (vec)((vec_bits)vec_min(a, b) | nan);
    case TW_MAX: return (vec)((vec_bits)vec_max(a, b) | nan);
    case TW_LOGSUMEXP: return vec_max(a, b); /* the sum keeps a NaN */
    default: return a + b;
    }
}

TW_INLINE vec fold_term(fold_kind kind, vec x) {
    return kind.op == TW_SUM_SQUARES ? fold_two((fold_kind){kind.dtype, TW_PROD}, x, x) : x;
}

TW_INLINE vec fold_tree(fold_kind kind, const vec *terms, int count) {
    vec x[TW_LEAF_ROWS];
    TW_UNROLLED_FOR (i, count)
        x[i] = terms[i];
    TW_UNROLLED_FOR (level, 3)
        TW_UNROLLED_FOR (i, count >> (level + 1))
            x[i] = fold_two(kind, x[2 * i], x[2 * i + 1]);
    return x[0];
}

TW_INLINE void fold_leaf_at(fold_kind kind, const char *const *rows, int count, int64_t at,
                            char *state, int64_t plane) {
    vec x[TW_LEAF_ROWS];
    TW_UNROLLED_FOR (i, count) {
        x[i] = fold_term(kind, vec_load(rows[i] + at));
    }
    const vec all = fold_tree(kind, x, count);
    vec_store(state + at, all);
    if (kind.op == TW_LOGSUMEXP) {
        TW_UNROLLED_FOR (i, count)
            x[i] = vec_exp_below(x[i], all);
        vec_store(state + plane + at, fold_tree((fold_kind){kind.dtype, TW_SUM}, x, count));
    }
}

/* The last vector steps back to end with the rows, and repeats a few lanes. Hardware prefetchers do
 * not follow several rows within a page, so such a leaf fetches where the next would be. */
TW_INLINE void fold_leaf_of(fold_kind kind, const char *const *given, int count, int64_t bytes,
                            char *state, int64_t plane) {
    enum { HALF_A_PAGE = 2048 };
    const uintptr_t apart = (uintptr_t)given[1] - (uintptr_t)given[0];
    const char *rows[TW_LEAF_ROWS];
    TW_UNROLLED_FOR (i, count)
        rows[i] = given[i];
    for (int64_t at = 0, last = bytes - VECTOR_BYTES; at < bytes; at += VECTOR_BYTES) {
        if (count == TW_LEAF_ROWS && apart < HALF_A_PAGE) {
            TW_UNROLLED_FOR (i, count)
                __builtin_prefetch(rows[i] + at + TW_LEAF_ROWS * apart);
        }
        fold_leaf_at(kind, rows, count, at < last ? at : last, state, plane);
    }
}

TW_INLINE void fold_leaf(fold_kind kind, const char *const *rows, int count, int64_t bytes,
                         char *state, int64_t plane) {
    if (count == 8)
        fold_leaf_of(kind, rows, 8, bytes, state, plane);
    else if (count == 4)
        fold_leaf_of(kind, rows, 4, bytes, state, plane);
    else
        fold_leaf_of(kind, rows, 2, bytes, state, plane);
}

TW_INLINE void fold_merge(fold_kind kind, char *state, const char *other, int64_t bytes,
                          int64_t plane) {
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
        const vec a = vec_load(state + at), b = vec_load(other + at), both = fold_two(kind, a, b);
        if (kind.op == TW_LOGSUMEXP) {
            /* Only the sum under the lesser term is scaled. */
            const vec_bits of_a = (vec_bits)vec_load(state + plane + at),
                           of_b = (vec_bits)vec_load(other + plane + at),
                           swap = (of_a ^ of_b) & (vec_bits)(a > b);
            vec_store(state + plane + at,
                      vec_fma((vec)(of_a ^ swap), vec_exp_below(vec_min(a, b), both),
                              (vec)(of_b ^ swap)));
        }
        vec_store(state + at, both);
    }
}

TW_INLINE void fold_halve(fold_kind kind, char *state, int64_t bytes, int64_t kept, int64_t plane) {
    for (bytes /= 2; bytes >= kept; bytes /= 2)
        fold_merge(kind, state, state + bytes, bytes, plane);
}

/* One run's terms down to one vector: trees of eight, four of those to a sum, and then the sums.
 * Fetching is left to the hardware, as prefetch instructions slow a Zen 4 core by a third. */
TW_INLINE vec fold_run(fold_kind kind, const char *run, int64_t bytes, vec identity,
                       vec_bits in_tail) {
    enum { TREE_BYTES = TW_LEAF_ROWS * VECTOR_BYTES, TREES = 4 };
    const char *const end = run + bytes;
    vec all = identity, some = identity;
    for (int trees = 1; end - run >= TREE_BYTES; run += TREE_BYTES, trees++) {
        vec x[TW_LEAF_ROWS];
        TW_UNROLLED_FOR (i, TW_LEAF_ROWS) {
            x[i] = fold_term(kind, vec_load(run + i * VECTOR_BYTES));
            TW_IN_ORDER();
        }
        some = fold_two(kind, some, fold_tree(kind, x, TW_LEAF_ROWS));
        if (trees % TREES == 0) {
            all = fold_two(kind, all, some);
            some = identity;
        }
    }
    for (; end - run >= VECTOR_BYTES; run += VECTOR_BYTES)
        some = fold_two(kind, some, fold_term(kind, vec_load(run)));
    if (run < end) {
        const vec_bits last = (vec_bits)fold_term(kind, vec_load(end - VECTOR_BYTES));
        some = fold_two(kind, some, (vec)((last & in_tail) | ((vec_bits)identity & ~in_tail)));
    }
    return fold_two(kind, all, some);
}

/* LANES runs at a time, whose vectors are transposed so that their lanes combine side by side. */
TW_INLINE void fold_runs(fold_kind kind, const char *data, int64_t stride, int64_t count,
                         int64_t bytes, const void *neutral, char *state) {
    const vec identity = vec_load(neutral);
    vec_bits in_tail = {0};
    for (int lane = 0; lane < LANES; lane++)
        in_tail[lane] -= lane >= LANES - bytes % VECTOR_BYTES / REAL_BYTES;
    for (int64_t first = 0; first < count; first += LANES, state += VECTOR_BYTES) {
        vec of_run[LANES], x[LANES] = {0};
        const char *rows[LANES];
        for (int l = 0; l < LANES; l++)
            of_run[l] = first + l < count
                            ? fold_run(kind, data + (first + l) * stride, bytes, identity, in_tail)
                            : identity;
        TW_UNROLLED_FOR (l, LANES)
            rows[l] = (const char *)&of_run[l];
        vec_load_transposed(rows, 0, x);
        enum { HALF = LANES / 2 };
        vec_store(state, fold_two(kind, fold_tree(kind, x, HALF), fold_tree(kind, x + HALF, HALF)));
    }
}

#endif
