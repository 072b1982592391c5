/* Narrow products without gathers. Vectors run down a group's rows. At each step every row takes
 * its next entry if that lies in a *window* of a column of B, and a permutation hands each row its
 * element. The window then moves up to the row that lags most.
 *
 * Loads limit the speed. Two vectors of rows share those of the window, for a tenth more steps. */
#ifndef TW_KERNEL_SPMM_WINDOW_H
#define TW_KERNEL_SPMM_WINDOW_H

#include "base/sizes.h"
#include "kernel/spmm/narrow.h"

#ifdef VECTOR_HAS_PICK

enum {
    WINDOW_HEIGHT = 2,
    WINDOW_ROWS = WINDOW_HEIGHT * LANES,
    WINDOW_INDEX_BYTES = WINDOW_ROWS + 2
};

TW_INLINE void window_step(const char *b, int64_t b_strip, const char *indices, const real *values,
                           int vectors, int width, vec *sums) {
    const char *window = b + *(const uint16_t *)(indices + WINDOW_ROWS) * REAL_BYTES;
    vec of_a[WINDOW_HEIGHT];
    TW_UNROLLED_FOR (h, WINDOW_HEIGHT)
        of_a[h] = vec_load(values + h * LANES);
    TW_UNROLLED_FOR (j, width) {
        vec held[4];
        TW_UNROLLED_FOR (v, vectors)
            held[v] = vec_keep(vec_load(window + j * b_strip + v * VECTOR_BYTES));
        TW_UNROLLED_FOR (h, WINDOW_HEIGHT) {
            vec *sum = &sums[j * WINDOW_HEIGHT + h];
            *sum = vec_fma(of_a[h], vec_pick((char *)held, vectors, indices + h * LANES), *sum);
        }
    }
}

TW_INLINE void window_groups(const tw_spmm_args s, int64_t column, int vectors, int width) {
    const narrow_shape shape = {WINDOW_ROWS, width, 1, WINDOW_ROWS};
    const char *b = s.b.data + column * s.b.strip_stride, *indices = s.stream.indices;
    const real *values = s.stream.values;
    for (int64_t group = 0; group < s.stream.groups; group++) {
        const uint16_t *rows = s.stream.rows + group * WINDOW_ROWS;
        real tile[TW_WINDOW_COLUMNS * WINDOW_ROWS];
        vec sums[TW_WINDOW_COLUMNS * WINDOW_HEIGHT];
        if (s.from)
            narrow_start(&s, shape, rows, column, tile);
        TW_UNROLLED_FOR (i, width * WINDOW_HEIGHT)
            sums[i] = s.from ? vec_load(&tile[i * LANES]) : vec_zero();
        for (uint32_t left = s.stream.steps[group]; TW_HOT(left > 0); left--) {
            window_step(b, s.b.strip_stride, indices, values, vectors, width, sums);
            indices += WINDOW_INDEX_BYTES;
            values += WINDOW_ROWS;
        }
        TW_UNROLLED_FOR (i, width * WINDOW_HEIGHT)
            vec_store(&tile[i * LANES], sums[i]);
        for (int h = 0; h < WINDOW_HEIGHT; h++)
            narrow_end(&s, (narrow_shape){LANES, width, 1, WINDOW_ROWS}, rows + h * LANES, column,
                       tile + h * LANES);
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
