/* From a block of sums in scratch to C, where the kernel could not write C itself. Only whole
 * vectors of sums are loaded; their spare lanes are never stored. */
#ifndef TW_KERNEL_BODY_STORE_H
#define TW_KERNEL_BODY_STORE_H

#include "base/sizes.h"
#include "kernel/body/finish.h"
#include "kernel/body/widen.h"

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

static void store_reals(const tw_storing *s) {
    if (s->c_row == REAL_BYTES)
        store_turned(*s, finisher_for(s->finish));
    else if (s->c_column == REAL_BYTES)
        store_rows(*s, finisher_for(s->finish), REAL_BYTES);
    else
        store_rows(*s, finisher_for(s->finish), s->c_column);
}

enum { STAGED_LINES = 16, STAGED_LENGTH = 128 };

/* A tile of C in another type is finished in a copy that lies as C does, and then rounded. */
static void store_staged(const tw_storing *s, bool turned) {
    _Alignas(VECTOR_BYTES) real staged[STAGED_LINES][STAGED_LENGTH], bias[STAGED_LENGTH];
    const int64_t lines = turned ? s->columns : s->rows, length = turned ? s->rows : s->columns;
    const int64_t line = turned ? s->c_column : s->c_row, stride = turned ? s->c_row : s->c_column;
    tw_finish finish = s->finish ? *s->finish : (tw_finish){0};
    if (finish.bias) {
        widen_to_reals(finish.bias, s->dtype, finish.bias_stride, s->rows, (char *)bias);
        finish.bias = (char *)bias;
        finish.bias_stride = REAL_BYTES;
    }
    for (int64_t i = 0; finish.beta != 0 && i < lines; i++)
        widen_to_reals(s->c + i * line, s->dtype, stride, length, (char *)staged[i]);
    store_reals(&(tw_storing){s->sums, s->sums_row, s->rows, s->columns, (char *)staged, REAL_DTYPE,
                              turned ? REAL_BYTES : (int64_t)sizeof staged[0],
                              turned ? (int64_t)sizeof staged[0] : REAL_BYTES,
                              s->finish ? &finish : NULL});
    for (int64_t i = 0; i < lines; i++)
        round_reals((char *)staged[i], length, s->c + i * line, s->dtype, stride);
}

static void store_rounded(const tw_storing *s) {
    const bool turned = s->c_row == (int64_t)tw_dtype_size(s->dtype);
    for (int64_t row = 0; !turned && !s->finish && row < s->rows; row++)
        round_reals(s->sums + row * s->sums_row, s->columns, s->c + row * s->c_row, s->dtype,
                    s->c_column);
    const int64_t height = turned ? STAGED_LENGTH : STAGED_LINES;
    const int64_t width = turned ? STAGED_LINES : STAGED_LENGTH;
    for (int64_t row = 0; (turned || s->finish) && row < s->rows; row += height) {
        const tw_finish finish = s->finish ? tw_finish_from(s->finish, row) : (tw_finish){0};
        for (int64_t column = 0; column < s->columns; column += width)
            store_staged(&(tw_storing){s->sums + row * s->sums_row + column * REAL_BYTES,
                                       s->sums_row, tw_min(height, s->rows - row),
                                       tw_min(width, s->columns - column),
                                       s->c + row * s->c_row + column * s->c_column, s->dtype,
                                       s->c_row, s->c_column, s->finish ? &finish : NULL},
                         turned);
    }
}

static void store(const tw_storing *s) {
    (s->dtype == REAL_DTYPE ? store_reals : store_rounded)(s);
}

#endif
