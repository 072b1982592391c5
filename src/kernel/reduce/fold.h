/* Rows combined element by element. A `vec` is only the container here: the f64 set also serves
 * 64-bit integers, and the f32 set narrower ones. A bool is a byte, and true unless it is 0. */
#ifndef TW_KERNEL_REDUCE_FOLD_H
#define TW_KERNEL_REDUCE_FOLD_H

#include <float.h>

#include "base/sizes.h"
#include "kernel/epilogue/exp.h"
#include "kernel/reduce/reduce.h"
#include "simd/integers.h"
#include "tensor/element.h"

_Static_assert(TW_LOGSUMEXP_LIFT(REAL_DTYPE) == EXP_LIFT, "the epilogue undoes the lift");

/* Constant wherever it is passed. */
typedef struct {
    tw_dtype dtype;
    tw_reduce_op op;
    int size; /* of an element */
} fold_kind;

TW_INLINE bool fold_widens(fold_kind kind) {
    return kind.dtype == TW_F16 || kind.dtype == TW_BF16;
}

/* 16-bit floats are widened as they are loaded, and `at` counts their bytes in f32. */
TW_INLINE vec fold_load(__attribute__((unused)) fold_kind kind, const char *run, int64_t at) {
#if VECTOR_BYTES >= 32 && TW_REAL_BITS == 32
    if (kind.dtype == TW_F16)
        return vec_load_f16(run + at / 2);
    if (kind.dtype == TW_BF16)
        return vec_load_bf16(run + at / 2);
#endif
    return vec_load(run + at);
}

TW_INLINE vec fold_extreme(tw_dtype dtype, bool least, vec x, vec y) {
#if VECTOR_BYTES >= 32
    if (has_integer_extremes(dtype))
        return vec_integer_extreme(dtype, least, x, y);
#endif
#define EXTREME(name, type)                                                                        \
    if (dtype == (name)) {                                                                         \
        typedef type lanes __attribute__((vector_size(VECTOR_BYTES)));                             \
        const lanes a = (lanes)x, b = (lanes)y, first = (lanes)(least ? a < b : a > b);            \
        return (vec)((a & first) | (b & ~first));                                                  \
    }
    TW_EACH_INTEGER(EXTREME)
#undef EXTREME
    return x;
}

TW_INLINE vec fold_integers(fold_kind kind, vec x, vec y) {
    switch (kind.op) {
    case TW_PROD: return (vec)((vec_bits)x * (vec_bits)y);
    case TW_MIN:
    case TW_MAX: return fold_extreme(kind.dtype, kind.op == TW_MIN, x, y);
    case TW_ALL: return fold_extreme(TW_U8, true, x, y);
    case TW_ANY: return (vec)((vec_bits)x | (vec_bits)y);
    default: return (vec)((vec_bits)x + (vec_bits)y);
    }
}

/* vec_min and vec_max pass on a NaN in b. One in a is made anew, from all ones. */
TW_INLINE vec fold_two(fold_kind kind, vec a, vec b) {
    if (tw_is_integer(kind.dtype))
        return fold_integers(kind, a, b);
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
    return kind.op == TW_SUM_SQUARES ? fold_two((fold_kind){kind.dtype, TW_PROD, kind.size}, x, x)
                                     : x;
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

/* A finite base for a logsumexp's terms avoids Inf - Inf, more cheaply than vec_gap does. */
TW_INLINE vec fold_base(vec greatest) {
    const real most = TW_BY_TYPE(FLT_MAX, DBL_MAX);
    return vec_min(vec_splat(most), vec_max(vec_splat(-most), greatest));
}

TW_INLINE void fold_leaf_at(fold_kind kind, const char *const *rows, int count, int64_t at,
                            char *state, int64_t plane) {
    vec x[TW_LEAF_ROWS];
    TW_UNROLLED_FOR (i, count)
        x[i] = fold_term(kind, fold_load(kind, rows[i], at));
    if (kind.op != TW_LOGSUMEXP) {
        vec_store(state + at, fold_tree(kind, x, count));
        return;
    }
    /* A tournament, whose losers are the terms beside the greatest. Each match keeps both of its
     * players, even if one is NaN. */
    vec losers[TW_LEAF_ROWS];
    TW_UNROLLED_FOR (level, 3) {
        TW_UNROLLED_FOR (i, count >> (level + 1)) {
            losers[(count >> (level + 1)) + i] = vec_min(x[2 * i + 1], x[2 * i]);
            x[i] = vec_max(x[2 * i], x[2 * i + 1]);
        }
    }
    const vec base = fold_base(x[0]);
    losers[0] = vec_splat((real)-0.0);
    TW_UNROLLED_FOR (i, count - 1)
        losers[i + 1] = vec_exp_or_zero(vec_min(vec_zero(), losers[i + 1] - base));
    vec_store(state + at, x[0]);
    vec_store(state + plane + at,
              fold_tree((fold_kind){kind.dtype, TW_SUM, kind.size}, losers, count));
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
        const int64_t in_row = at >> fold_widens(kind);
        if (count == TW_LEAF_ROWS && apart < HALF_A_PAGE && in_row % TW_CACHE_LINE == 0) {
            TW_UNROLLED_FOR (i, count)
                __builtin_prefetch(rows[i] + in_row + TW_LEAF_ROWS * apart);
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
            /* The lesser of the two greatest terms joins its sum, which is then scaled. */
            const vec_bits of_a = (vec_bits)vec_load(state + plane + at),
                           of_b = (vec_bits)vec_load(other + plane + at),
                           swap = (of_a ^ of_b) & (vec_bits)(a > b);
            const vec lesser =
                vec_fma((vec)(of_a ^ swap), vec_splat(1 / EXP_LIFTED_ONE), vec_splat(1));
            vec_store(
                state + plane + at,
                vec_fma(lesser, vec_exp_or_zero(vec_gap(vec_min(a, b), both)), (vec)(of_b ^ swap)));
        }
        vec_store(state + at, both);
    }
}

TW_INLINE void fold_halve(fold_kind kind, char *state, int64_t bytes, int64_t kept, int64_t plane) {
    for (bytes /= 2; bytes >= kept; bytes /= 2)
        fold_merge(kind, state, state + bytes, bytes, plane);
}

/* Whether eight bools decide an `all` or an `any`. */
TW_INLINE bool fold_is_decided(fold_kind kind, uint64_t bytes) {
    const uint64_t ones = UINT64_MAX / 255;
    return kind.op == TW_ANY ? bytes : kind.op == TW_ALL && (bytes - ones) & ~bytes & ones << 7;
}

/* A run's last vector, with the identity in the lanes that have been taken. */
TW_INLINE vec fold_tail(fold_kind kind, const char *run, int64_t bytes, vec identity,
                        vec_bits in_tail) {
    const vec_bits last = (vec_bits)fold_term(kind, fold_load(kind, run, bytes - VECTOR_BYTES));
    return (vec)((last & in_tail) | ((vec_bits)identity & ~in_tail));
}

/* One run's terms down to one vector: trees of eight, in sums of 4 and of 64, and then those.
 * Fetching is left to the hardware, as prefetch instructions slow a Zen 4 core by a third. */
TW_INLINE vec fold_run(fold_kind kind, const char *run, int64_t bytes, vec identity,
                       vec_bits in_tail) {
    enum { TREE_BYTES = TW_LEAF_ROWS * VECTOR_BYTES, TREES = 4, MANY_TREES = 64 };
    int64_t at = 0;
    vec all = identity, many = identity, some = identity;
    if (kind.dtype == TW_BOOL && fold_is_decided(kind, (uint64_t)tw_get_integer(run, TW_I64)))
        return vec_load(run);
    for (int trees = 1; bytes - at >= TREE_BYTES; at += TREE_BYTES, trees++) {
        vec x[TW_LEAF_ROWS];
        TW_UNROLLED_FOR (i, TW_LEAF_ROWS) {
            x[i] = fold_term(kind, fold_load(kind, run, at + i * VECTOR_BYTES));
            TW_IN_ORDER();
        }
        some = fold_two(kind, some, fold_tree(kind, x, TW_LEAF_ROWS));
        if (trees % TREES == 0) {
            many = fold_two(kind, many, some);
            some = identity;
            bool decided = false;
            TW_UNROLLED_FOR (i, VECTOR_BYTES / 8)
                decided |=
                    fold_is_decided(kind, (uint64_t)tw_get_integer((char *)&many + 8 * i, TW_I64));
            if (decided)
                return many;
            if (trees % MANY_TREES == 0) {
                all = fold_two(kind, all, many);
                many = identity;
            }
        }
    }
    for (; bytes - at >= VECTOR_BYTES; at += VECTOR_BYTES)
        some = fold_two(kind, some, fold_term(kind, fold_load(kind, run, at)));
    if (at < bytes)
        some = fold_two(kind, some, fold_tail(kind, run, bytes, identity, in_tail));
    return fold_two(kind, all, fold_two(kind, many, some));
}

/* A run of one or two vectors, without fold_run's branches. */
TW_INLINE vec fold_pair(fold_kind kind, const char *run, int64_t bytes, vec identity,
                        vec_bits in_tail) {
    return fold_two(kind, fold_term(kind, fold_load(kind, run, 0)),
                    fold_tail(kind, run, bytes, identity, in_tail));
}

/* A run that does not fill a vector. Narrow elements past its last whole lane come with the same
 * lanes from its end, as they may be taken twice. */
TW_INLINE vec fold_short_run(fold_kind kind, const char *run, int64_t bytes, vec identity,
                             vec_bits in_run) {
    const int lanes = (int)(bytes / REAL_BYTES);
    vec x = fold_term(kind, vec_load_part(run, lanes));
    if (kind.size < REAL_BYTES)
        x = fold_two(kind, x, vec_load_part(run + bytes % REAL_BYTES, lanes));
    return (vec)(((vec_bits)x & in_run) | ((vec_bits)identity & ~in_run));
}

/* Lane l of the result combines the lanes of vector l. */
TW_INLINE vec fold_lanes(fold_kind kind, const vec of_run[LANES]) {
    enum { HALF = LANES / 2 };
    const char *rows[LANES];
    vec x[LANES];
    TW_UNROLLED_FOR (l, LANES)
        rows[l] = (const char *)&of_run[l];
    vec_load_transposed(rows, 0, x);
    return fold_two(kind, fold_tree(kind, x, HALF), fold_tree(kind, x + HALF, HALF));
}

/* LANES runs at a time. */
TW_INLINE void fold_runs(fold_kind kind, const char *data, int64_t stride, int64_t count,
                         int64_t bytes, const void *neutral, char *state) {
    const vec identity = vec_load(neutral);
    const bool is_short = bytes < VECTOR_BYTES, is_pair = bytes <= 2 * VECTOR_BYTES;
    const int tail = bytes == 2 * VECTOR_BYTES ? LANES : (int)(bytes % VECTOR_BYTES / REAL_BYTES);
    vec_bits taken = {0}; /* of the last vector, where narrow elements may be taken twice */
    TW_UNROLLED_FOR (lane, LANES)
        taken[lane] -= is_short ? lane < tail : kind.size < REAL_BYTES || lane >= LANES - tail;
    for (int64_t first = 0; first < count; first += LANES, state += (int64_t)LANES * kind.size) {
        vec of_run[LANES];
        const int runs = (int)tw_min(count - first, LANES);
        for (int l = 0; is_short && l < runs; l++)
            of_run[l] = fold_short_run(kind, data + (first + l) * stride, bytes, identity, taken);
        for (int l = 0; !is_short && is_pair && l < runs; l++)
            of_run[l] = fold_pair(kind, data + (first + l) * stride, bytes, identity, taken);
        for (int l = 0; !is_pair && l < runs; l++)
            of_run[l] = fold_run(kind, data + (first + l) * stride, bytes, identity, taken);
        for (int l = runs; l < LANES; l++)
            of_run[l] = identity;
        vec all = fold_lanes(kind, of_run);
        for (int bits = TW_REAL_BITS / 2; bits >= 8 * kind.size; bits /= 2)
            all = fold_two(kind, all, (vec)((vec_bits)all >> bits));
        if (kind.size == REAL_BYTES)
            vec_store(state, all);
        for (int l = 0; kind.size < REAL_BYTES && l < LANES; l++)
            tw_set_integer(state + l * kind.size, kind.size == 1 ? TW_U8 : TW_U16,
                           (int64_t)((vec_bits)all)[l]);
    }
}

/* Two passes over each LANES runs, which are at least a vector long. Terms that equal the greatest
 * are counted apart from the rest, so that exactly one of them is left out. */
TW_INLINE void fold_logsumexp_runs(const char *data, int64_t stride, int64_t count, int64_t bytes,
                                   const void *neutral, char *state, int64_t plane) {
    enum { SOME_BYTES = 16 * VECTOR_BYTES }; /* two levels of sums keep the error low */
    const fold_kind max = {REAL_DTYPE, TW_MAX, REAL_BYTES}, sum = {REAL_DTYPE, TW_SUM, REAL_BYTES};
    vec_bits in_tail = {0};
    TW_UNROLLED_FOR (lane, LANES)
        in_tail[lane] -= lane >= LANES - bytes % VECTOR_BYTES / REAL_BYTES;
    for (; count > 0; count -= LANES, state += VECTOR_BYTES) {
        vec others[LANES] = {0}, ties[LANES] = {0};
        fold_runs(max, data, stride, tw_min(count, LANES), bytes, neutral, state);
        for (int l = 0; l < tw_min(count, LANES); l++, data += stride) {
            const vec greatest = vec_splat(real_load(state + l * REAL_BYTES));
            const vec base = fold_base(greatest);
            vec rest = vec_zero(), some = vec_zero(), equal = vec_zero();
            for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
                const vec x = at + VECTOR_BYTES <= bytes
                                  ? vec_load(data + at)
                                  : fold_tail(max, data, bytes, vec_load(neutral), in_tail);
                const vec_bits is_tie = (vec_bits)(x == greatest);
                some += (vec)((vec_bits)vec_exp_or_zero(vec_min(vec_zero(), x - base)) & ~is_tie);
                equal += (vec)((vec_bits)vec_splat(1) & is_tie);
                if (at % SOME_BYTES == SOME_BYTES - VECTOR_BYTES) {
                    rest += some;
                    some = vec_zero();
                }
            }
            others[l] = rest + some;
            ties[l] = equal;
        }
        vec_store(state + plane, vec_fma(fold_lanes(sum, ties) - 1, vec_splat(EXP_LIFTED_ONE),
                                         fold_lanes(sum, others)));
    }
}

#endif
