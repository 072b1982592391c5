/* Narrow products without gathers. A vector runs down a group's rows. At each step every row takes
 * its next entry if that lies in a *window* of a column of B, and one permutation hands each row
 * its element. The window then moves up to the row that lags most. */
#ifndef TW_KERNEL_SPMM_WINDOW_H
#define TW_KERNEL_SPMM_WINDOW_H

#include "base/sizes.h"
#include "kernel/spmm/narrow.h"

#ifdef VECTOR_HAS_PICK

enum { WINDOW_INDEX_BYTES = LANES + 2 };

TW_INLINE void window_step(const char *b, int64_t b_strip, const char *indices, const real *values,
                           int vectors, int width, vec *accumulators) {
    const char *window = b + *(const uint16_t *)(indices + LANES) * REAL_BYTES;
    const vec of_a = vec_load(values);
    TW_UNROLLED_FOR (j, width)
        accumulators[j] =
            vec_fma(of_a, vec_pick(window + j * b_strip, vectors, indices), accumulators[j]);
}

/* Even and odd steps have their own accumulators, or one column would wait for each FMA. */
TW_INLINE void window_groups(const tw_spmm_args s, int64_t column, int vectors, int width) {
    const narrow_shape shape = {LANES, width, 1, LANES};
    const char *b = s.b.data + column * s.b.strip_stride, *indices = s.stream.indices;
    const real *values = s.stream.values;
    for (int64_t group = 0; group < s.stream.groups; group++) {
        const uint16_t *rows = s.stream.rows + group * LANES;
        real tile[TW_WINDOW_COLUMNS * LANES];
        vec even[TW_WINDOW_COLUMNS], odd[TW_WINDOW_COLUMNS];
        if (s.from)
            narrow_start(&s, shape, rows, column, tile);
        TW_UNROLLED_FOR (j, width) {
            even[j] = s.from ? vec_load(&tile[j * LANES]) : vec_zero();
            odd[j] = vec_zero();
        }
        uint32_t steps = s.stream.steps[group];
        for (; steps > 1; steps -= 2, indices += 2 * WINDOW_INDEX_BYTES, values += 2 * LANES) {
            window_step(b, s.b.strip_stride, indices, values, vectors, width, even);
            window_step(b, s.b.strip_stride, indices + WINDOW_INDEX_BYTES, values + LANES, vectors,
                        width, odd);
        }
        if (steps) {
            window_step(b, s.b.strip_stride, indices, values, vectors, width, even);
            indices += WINDOW_INDEX_BYTES;
            values += LANES;
        }
        TW_UNROLLED_FOR (j, width)
            vec_store(&tile[j * LANES], even[j] + odd[j]);
        narrow_end(&s, shape, rows, column, tile);
    }
}

TW_INLINE void window_sweep(const tw_spmm_args *sweep, int vectors) {
    for (int64_t column = 0; column < sweep->b.columns; column += TW_WINDOW_COLUMNS) {
        TW_UNROLLED_FOR (j, TW_WINDOW_COLUMNS)
            if (tw_min(sweep->b.columns - column, TW_WINDOW_COLUMNS) == j + 1)
                window_groups(*sweep, column, vectors, j + 1);
    }
}

#endif

#endif
