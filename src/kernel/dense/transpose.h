/* Packing and unpacking, between the caller's memory and vectors that hold one element of each
 * lane. Where a lane's elements are contiguous, that is a transposition in registers. */
#ifndef TW_KERNEL_DENSE_TRANSPOSE_H
#define TW_KERNEL_DENSE_TRANSPOSE_H

#include <stdlib.h>

#include "kernel/dense/dense.h"
#include "kernel/pack/convert.h"

/* In lanes, a square block of accumulators, a column of each operand and a temporary fill the
 * registers. */
enum { LANE_BLOCK = VECTOR_REGISTERS >= 32 ? 4 : 3 };

/* Stores retire in order, so one that misses L1 holds up all the rest. */
enum { STORE_AHEAD = 128 };

/* Unused lanes repeat the first. */
TW_INLINE void point_at_lanes(const tw_lanes *lanes, const char *rows[LANES]) {
    TW_UNROLLED_FOR (i, LANES)
        rows[i] = lanes->data + (i < lanes->count ? i * lanes->stride : 0);
}

TW_INLINE void point_at_vectors(const void *vectors, const char *rows[LANES]) {
    TW_UNROLLED_FOR (i, LANES)
        rows[i] = (const char *)vectors + i * VECTOR_BYTES;
}

TW_INLINE bool has_contiguous_lanes(const tw_lanes *lanes) {
    return lanes->dtype == REAL_DTYPE && lanes->step == REAL_BYTES;
}

/* Whether neighbouring lanes are nearer than a lane's neighbouring elements. */
TW_INLINE bool is_interleaved(const tw_lanes *lanes) {
    return llabs(lanes->stride) < llabs(lanes->step);
}

/* Whether memory holds whole vectors already. */
TW_INLINE bool is_packed(const tw_lanes *lanes) {
    return lanes->dtype == REAL_DTYPE && lanes->stride == REAL_BYTES && lanes->count == LANES;
}

TW_INLINE vec load_any(const char *p, tw_dtype dtype, int64_t stride, int64_t count) {
    vec x = vec_zero();
    /* With a constant count the lanes are filled in a register, and not through memory. */
    if (dtype == REAL_DTYPE && stride != REAL_BYTES && count >= LANES) {
        TW_UNROLLED_FOR (i, LANES)
            x[i] = real_load(p + i * stride);
        return x;
    }
    if (dtype == REAL_DTYPE)
        return vec_load_strided(p, stride, count);
    widen_to_reals(p, dtype, stride, count, (char *)&x);
    return x;
}

TW_INLINE void store_any(char *p, tw_dtype dtype, int64_t stride, int64_t count, const void *x) {
    if (dtype == REAL_DTYPE)
        vec_store_strided(p, stride, count, vec_load(x));
    else
        round_reals(x, count, p, dtype, stride);
}

/* Any type and strides, and `count` <= LANES elements. The other vectors are zeros. */
__attribute__((unused)) static void load_chunk(const tw_lanes *from, int64_t at, int64_t count,
                                               vec t[LANES]) {
    const char *first = from->data + at, *rows[LANES];
    if (is_interleaved(from)) {
        for (int64_t j = 0; j < LANES; j++)
            t[j] = vec_zero();
        for (int64_t j = 0; j < count; j++, first += from->step) {
            __builtin_prefetch(first + from->ahead, 0, 2);
            t[j] = load_any(first, from->dtype, from->stride, from->count);
        }
        return;
    }
    vec staged[LANES];
    for (int64_t i = 0; i < LANES; i++)
        staged[i] = i < from->count
                        ? load_any(first + i * from->stride, from->dtype, from->step, count)
                        : vec_zero();
    point_at_vectors(staged, rows);
    vec_load_transposed(rows, 0, t);
}

/* The far prefetches of results are for reading, since prefetchw cannot stop at L2. */
__attribute__((unused)) static void store_chunk(const tw_lanes *to, int64_t at, int64_t count,
                                                const char *const vectors[LANES]) {
    char *first = to->data + at;
    if (is_interleaved(to)) {
        for (int64_t j = 0; j < count; j++, first += to->step) {
            __builtin_prefetch(first + to->ahead, 0, 2);
            store_any(first, to->dtype, to->stride, to->count, vectors[j]);
        }
        return;
    }
    vec t[LANES];
    vec_load_transposed(vectors, 0, t);
    for (int64_t i = 0; i < to->count; i++)
        store_any(first + i * to->stride, to->dtype, to->step, count, &t[i]);
}

/* The two above, for chunks that are transposed in registers. */
TW_INLINE void load_transposed(const char *const rows[LANES], int64_t at, int64_t ahead,
                               vec t[LANES]) {
    TW_UNROLLED_FOR (i, LANES)
        __builtin_prefetch(rows[i] + at + ahead, 0, 2);
    vec_load_transposed(rows, at, t);
}

TW_INLINE void load_part_transposed(const char *const rows[LANES], int64_t at, int64_t ahead,
                                    int count, vec t[LANES]) {
    vec staged[LANES];
    const char *vectors[LANES];
    TW_UNROLLED_FOR (i, LANES) {
        __builtin_prefetch(rows[i] + at + ahead, 0, 2);
        staged[i] = vec_load_part(rows[i] + at, count);
    }
    point_at_vectors(staged, vectors);
    vec_load_transposed(vectors, 0, t);
}

TW_INLINE void store_rows(const tw_lanes *to, int64_t at, int width, const vec t[LANES]) {
    const int64_t count = to->count, stride = to->stride, ahead = to->ahead;
    char *row = to->data + at;
    TW_UNROLLED_FOR (i, LANES)
        if (i < count) {
            __builtin_prefetch(row + ahead, 0, 2);
            __builtin_prefetch(row + STORE_AHEAD, 1, 3);
            vec_store_up_to(row, width, t[i]);
            row += stride;
        }
}

TW_INLINE void store_transposed(const tw_lanes *to, int64_t at, int width,
                                const char *const vectors[LANES]) {
    vec t[LANES];
    vec_load_transposed(vectors, 0, t);
    store_rows(to, at, width, t);
}

TW_INLINE void store_zeros(const tw_lanes *to, int64_t at) {
    vec zeros[LANES];
    TW_UNROLLED_FOR (i, LANES)
        zeros[i] = vec_zero();
    store_rows(to, at, LANES, zeros);
}

#endif
