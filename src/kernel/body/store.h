/* From a block of sums in scratch to C, where the kernel could not write C itself. Only whole
 * vectors of sums are loaded; their spare lanes are never stored. */
#ifndef TW_KERNEL_BODY_STORE_H
#define TW_KERNEL_BODY_STORE_H

#include "kernel/body/finish.h"

/* A turned store writes more streams at once than hardware prefetchers follow. */
enum { STORE_BYTES_AHEAD = 128 };

TW_INLINE void store_rows(const tw_storing s, const finisher f, int64_t c_column) {
    for (int64_t row = 0; row < s.rows; row++) {
        vec bias = bias_of_row(&f, row);
        for (int64_t j = 0; j < s.columns; j += LANES)
            finish_vector(&f, vec_load(s.sums + row * s.sums_row + j * REAL_BYTES), bias,
                          s.c + row * s.c_row + j * c_column, c_column, s.columns - j);
    }
}

/* Turns the tile of up to `height` rows and `width` columns at (row, column). */
TW_INLINE void store_tile(const tw_storing *s, const finisher *f, int64_t row, int64_t column,
                          int64_t height, int64_t width) {
    const char *rows[LANES];
    TW_UNROLLED_FOR (l, LANES)
        rows[l] = s->sums + (l < height ? row + l : row) * s->sums_row;
    vec tile[LANES];
    if (s->sums_row == REAL_BYTES && width == 1) {
        TW_UNROLLED_FOR (l, LANES)
            tile[l] = vec_load(rows[0]);
    } else {
        vec_load_transposed(rows, column * REAL_BYTES, tile);
    }

    char *c = s->c + row * REAL_BYTES + column * s->c_column;
    TW_UNROLLED_FOR (l, LANES)
        if (l < width)
            __builtin_prefetch(c + l * s->c_column + STORE_BYTES_AHEAD);
    if (!s->finish) {
        TW_UNROLLED_FOR (l, LANES)
            if (l < width)
                vec_store_up_to(c + l * s->c_column, height, tile[l]);
        return;
    }
    vec bias = f->bias ? vec_load_strided(f->bias + row * f->bias_stride, f->bias_stride, height)
                       : vec_zero();
    TW_UNROLLED_FOR (l, LANES)
        if (l < width)
            finish_vector(f, tile[l], bias, c + l * s->c_column, REAL_BYTES, height);
}

/* C's columns are contiguous, as in the layout of torch.nn.Linear. */
TW_INLINE void store_turned(const tw_storing s, const finisher f) {
    for (int64_t column = 0; column < s.columns; column += LANES) {
        int64_t row = 0, width = s.columns - column;
        for (; width >= LANES && row + LANES <= s.rows; row += LANES)
            store_tile(&s, &f, row, column, LANES, LANES);
        for (; row < s.rows; row += LANES)
            store_tile(&s, &f, row, column, s.rows - row, width);
    }
}

static void store(const tw_storing *s) {
    if (s->c_row == REAL_BYTES)
        store_turned(*s, finisher_for(s->finish));
    else if (s->c_column == REAL_BYTES)
        store_rows(*s, finisher_for(s->finish), REAL_BYTES);
    else
        store_rows(*s, finisher_for(s->finish), s->c_column);
}

#endif
