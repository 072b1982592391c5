/* SpMV on sliced ELL. A vector runs down a group's rows, and gathers their elements of B where they
 * lie. Padding repeats its row's last index, so it is harmless unless that element is Inf or NaN.
 * Masks would cost an eighth of the speed: a group whose sums hold a NaN is redone instead. */
#ifndef TW_KERNEL_SPMM_SLICED_H
#define TW_KERNEL_SPMM_SLICED_H

#include "kernel/describe.h"
#include "kernel/spmm/narrow.h"

#if VECTOR_BYTES <= 32

enum { SLICE_ROWS = NARROW_ROWS, SLICE_VECTORS = SLICE_ROWS / LANES };

/* A group's steps, and the column of B that they read. */
typedef struct {
    const void *indices;
    const real *values;
    const char *b;
    int64_t b_row;
    bool far; /* indices have 32 bits, not 16 */
} slice;

TW_INLINE int64_t slice_index(const slice *at, int64_t place) {
    return at->far ? ((const uint32_t *)at->indices)[place]
                   : ((const uint16_t *)at->indices)[place];
}

TW_INLINE void slice_step(const slice *at, int64_t place, vec sums[SLICE_VECTORS]) {
    typedef real unaligned __attribute__((aligned(1), may_alias));
    uint64_t indices[SLICE_ROWS];
    narrow_indices((const uint16_t *)at->indices + (place << at->far), at->far, indices);
    TW_UNROLLED_FOR (v, SLICE_VECTORS) {
        vec x = vec_zero();
        TW_UNROLLED_FOR (i, LANES)
            x[i] = *(const unaligned *)(at->b + (int64_t)indices[v * LANES + i] * at->b_row);
        sums[v] = vec_fma(vec_load(at->values + place + v * LANES), x, sums[v]);
    }
}

/* Adds up one row, whose places are `stride` apart, without its padding. */
TW_INLINE real slice_row(const slice *at, int64_t first, int64_t end, int stride, real sum) {
    int64_t before = -1;
    for (int64_t i = first; i < end && slice_index(at, i) != before; i += stride) {
        before = slice_index(at, i);
        sum = real_fma(at->values[i], real_load(at->b + before * at->b_row), sum);
    }
    return sum;
}

__attribute__((noinline)) static void slice_redo(const tw_spmm_args *s, slice at, int64_t places,
                                                 const uint16_t *rows, int64_t column) {
    const narrow_shape shape = {SLICE_ROWS, 1, 1, SLICE_ROWS};
    const bool alone = rows[0] == rows[1];
    real tile[SLICE_ROWS] = {0};
    if (s->from)
        narrow_start(s, shape, rows, column, tile);
    for (int r = 0; r < SLICE_ROWS; r++)
        tile[r] = !alone ? slice_row(&at, r, places, SLICE_ROWS, tile[r])
                  : r    ? tile[0]
                         : slice_row(&at, 0, places, 1, tile[0]);
    narrow_end(s, shape, rows, column, tile);
}

TW_INLINE bool slice_has_nan(const vec sums[SLICE_VECTORS]) {
    vec all = sums[0];
    TW_UNROLLED_FOR (v, SLICE_VECTORS - 1)
        all += sums[v + 1];
    bool found = false;
    TW_UNROLLED_FOR (i, LANES / 2)
        found |= __builtin_isunordered(all[i], all[i + LANES / 2]);
    return found;
}

/* False if the group is left to slice_redo. Its last place is padding if any is. */
TW_INLINE bool slice_group(const tw_spmm_args *s, const slice *at, int64_t places,
                           const uint16_t *rows, int64_t column) {
    const narrow_shape shape = {SLICE_ROWS, 1, 1, SLICE_ROWS};
    real tile[SLICE_ROWS];
    vec sums[SLICE_VECTORS];
    if (s->from)
        narrow_start(s, shape, rows, column, tile);
    TW_UNROLLED_FOR (v, SLICE_VECTORS)
        sums[v] = s->from ? vec_load(&tile[v * LANES]) : vec_zero();
    for (int64_t i = 0; TW_HOT(i < places); i += SLICE_ROWS)
        slice_step(at, i, sums);
    if (places && at->values[places - 1] == 0 && slice_has_nan(sums))
        return false;
    char *to = s->to + column * REAL_BYTES;
    TW_SETTLE(to);
    const bool whole = rows[SLICE_ROWS - 1] != TW_NO_ROW;
    TW_UNROLLED_FOR (r, SLICE_ROWS)
        if (__builtin_expect(whole, true) || rows[r] != TW_NO_ROW)
            memcpy(to + rows[r] * s->to_row, &(real){sums[r / LANES][r % LANES]}, sizeof(real));
    return true;
}

/* `plain`: B and C are contiguous, and the sums start from zero. */
TW_INLINE void slice_groups(const tw_spmm_args *sweep, int64_t column, bool far, bool plain) {
    tw_spmm_args s = *sweep;
    slice at = {s.stream.indices, s.stream.values, s.b.data + column * s.b.strip_stride,
                plain ? REAL_BYTES : s.b.row_stride, far};
    s.from = plain ? NULL : s.from;
    s.to_row = plain ? REAL_BYTES : s.to_row;
    TW_SETTLE(at.b); /* or each element's address takes two additions */
    const uint16_t *rows = s.stream.rows;
    for (int64_t group = 0; group < s.stream.groups; group++, rows += SLICE_ROWS) {
        const int64_t places = (int64_t)s.stream.steps[group] * SLICE_ROWS;
        if (rows[0] == rows[1] || !slice_group(&s, &at, places, rows, column))
            slice_redo(sweep, at, places, rows, column);
        at.indices = (const uint16_t *)at.indices + (places << far);
        at.values += places;
    }
}

TW_INLINE void sliced_sweep(const tw_spmm_args *sweep, bool far) {
    for (int64_t column = 0; column < sweep->b.columns; column++) {
        if (sweep->b.row_stride == REAL_BYTES && sweep->to_row == REAL_BYTES && !sweep->from)
            slice_groups(sweep, column, far, true);
        else
            slice_groups(sweep, column, far, false);
    }
}

#endif

#endif
