/* Stores a block of accumulators to C through the epilogue, where the microkernel could not write C
 * itself. Only whole vectors are loaded; their spare lanes are never stored. */
#include "base/sizes.h"
#include "kernel/epilogue/apply.h"
#include "kernel/pack/convert.h"

/* A transposed store writes more streams at once than hardware prefetchers follow. */
enum { STORE_BYTES_AHEAD = 128 };

TW_INLINE void store_rows(const tw_store_args s, const real_epilogue f, int64_t c_column) {
    for (int64_t row = 0; row < s.rows; row++) {
        vec bias = bias_of_row(&f, row);
        for (int64_t j = 0; j < s.columns; j += LANES)
            apply_epilogue(&f, vec_load(s.accumulators + row * s.accumulator_row + j * REAL_BYTES),
                           bias, s.c + row * s.c_row + j * c_column, c_column, s.columns - j);
    }
}

/* Transposes the tile of up to `height` rows and `width` columns at (row, column). */
TW_INLINE void store_tile(const tw_store_args *s, const real_epilogue *f, int64_t row,
                          int64_t column, int64_t height, int64_t width) {
    const char *rows[LANES];
    TW_UNROLLED_FOR (l, LANES)
        rows[l] = s->accumulators + (l < height ? row + l : row) * s->accumulator_row;
    vec tile[LANES];
    if (s->accumulator_row == REAL_BYTES && width == 1) {
        TW_UNROLLED_FOR (l, LANES)
            tile[l] = vec_load(rows[0]);
    } else {
        vec_load_transposed(rows, column * REAL_BYTES, tile);
    }

    char *c = s->c + row * REAL_BYTES + column * s->c_column;
    TW_UNROLLED_FOR (l, LANES)
        if (l < width)
            __builtin_prefetch(c + l * s->c_column + STORE_BYTES_AHEAD);
    if (!s->epilogue) {
        TW_UNROLLED_FOR (l, LANES)
            if (l < width)
                vec_store_up_to(c + l * s->c_column, height, tile[l]);
        return;
    }
    vec bias = f->bias ? vec_load_strided(f->bias + row * f->bias_stride, f->bias_stride, height)
                       : vec_zero();
    TW_UNROLLED_FOR (l, LANES)
        if (l < width)
            apply_epilogue(f, tile[l], bias, c + l * s->c_column, REAL_BYTES, height);
}

/* C's columns are contiguous, as in the layout of torch.nn.Linear. */
TW_INLINE void store_transposed(const tw_store_args s, const real_epilogue f) {
    for (int64_t column = 0; column < s.columns; column += LANES) {
        int64_t row = 0, width = s.columns - column;
        for (; width >= LANES && row + LANES <= s.rows; row += LANES)
            store_tile(&s, &f, row, column, LANES, LANES);
        for (; row < s.rows; row += LANES)
            store_tile(&s, &f, row, column, s.rows - row, width);
    }
}

static void store_reals(const tw_store_args *s) {
    if (s->c_row == REAL_BYTES)
        store_transposed(*s, load_epilogue(s->epilogue));
    else if (s->c_column == REAL_BYTES)
        store_rows(*s, load_epilogue(s->epilogue), REAL_BYTES);
    else
        store_rows(*s, load_epilogue(s->epilogue), s->c_column);
}

enum { STAGED_LINES = 16, STAGED_LENGTH = 128 };

/* A tile of C in another type goes through a staging buffer in C's order, and is then rounded. */
static void store_staged(const tw_store_args *s, bool transposed) {
    _Alignas(VECTOR_BYTES) real staged[STAGED_LINES][STAGED_LENGTH], bias[STAGED_LENGTH];
    const int64_t lines = transposed ? s->columns : s->rows,
                  length = transposed ? s->rows : s->columns;
    const int64_t line = transposed ? s->c_column : s->c_row,
                  stride = transposed ? s->c_row : s->c_column;
    tw_epilogue_args epilogue = s->epilogue ? *s->epilogue : (tw_epilogue_args){0};
    if (epilogue.bias) {
        widen_to_reals(epilogue.bias, s->dtype, epilogue.bias_stride, s->rows, (char *)bias);
        epilogue.bias = (char *)bias;
        epilogue.bias_stride = REAL_BYTES;
    }
    for (int64_t i = 0; epilogue.beta != 0 && i < lines; i++)
        widen_to_reals(s->c + i * line, s->dtype, stride, length, (char *)staged[i]);
    store_reals(&(tw_store_args){
        s->accumulators, s->accumulator_row, s->rows, s->columns, (char *)staged, REAL_DTYPE,
        transposed ? REAL_BYTES : (int64_t)sizeof staged[0],
        transposed ? (int64_t)sizeof staged[0] : REAL_BYTES, s->epilogue ? &epilogue : NULL});
    for (int64_t i = 0; i < lines; i++)
        round_reals((char *)staged[i], length, s->c + i * line, s->dtype, stride);
}

static void store_rounded(const tw_store_args *s) {
    const bool transposed = s->c_row == (int64_t)tw_dtype_size(s->dtype);
    for (int64_t row = 0; !transposed && !s->epilogue && row < s->rows; row++)
        round_reals(s->accumulators + row * s->accumulator_row, s->columns, s->c + row * s->c_row,
                    s->dtype, s->c_column);
    const int64_t height = transposed ? STAGED_LENGTH : STAGED_LINES;
    const int64_t width = transposed ? STAGED_LINES : STAGED_LENGTH;
    for (int64_t row = 0; (transposed || s->epilogue) && row < s->rows; row += height) {
        const tw_epilogue_args epilogue =
            s->epilogue ? tw_epilogue_at(s->epilogue, row) : (tw_epilogue_args){0};
        for (int64_t column = 0; column < s->columns; column += width)
            store_staged(
                &(tw_store_args){s->accumulators + row * s->accumulator_row + column * REAL_BYTES,
                                 s->accumulator_row, tw_min(height, s->rows - row),
                                 tw_min(width, s->columns - column),
                                 s->c + row * s->c_row + column * s->c_column, s->dtype, s->c_row,
                                 s->c_column, s->epilogue ? &epilogue : NULL},
                transposed);
    }
}

void TW_SYMBOL(tw_store)(const tw_store_args *s) {
    (s->dtype == REAL_DTYPE ? store_reals : store_rounded)(s);
}
