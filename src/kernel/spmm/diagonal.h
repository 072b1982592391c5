/* SpMV on diagonals. A vector runs down a group's rows, and a step is a piece of one diagonal, so
 * its elements of B are contiguous and need no gather. Rows without an entry there are masked. */
#ifndef TW_KERNEL_SPMM_DIAGONAL_H
#define TW_KERNEL_SPMM_DIAGONAL_H

#include "kernel/spmm/narrow.h"

enum { DIAGONAL_VECTORS = 2, DIAGONAL_ROWS = DIAGONAL_VECTORS * LANES };

TW_INLINE vec diagonal_load(const char *b, int64_t b_row, int64_t first, uint32_t lanes) {
    if (b_row == REAL_BYTES)
        return vec_load_masked(b + first * REAL_BYTES, lanes);
    vec x = vec_zero();
    for (int i = 0; i < LANES; i++)
        if (lanes >> i & 1)
            x[i] = real_load(b + (first + i) * b_row);
    return x;
}

TW_INLINE void diagonal_groups(const tw_spmm_args s, int64_t column, int64_t b_row) {
    const narrow_shape shape = {DIAGONAL_ROWS, 1, 1, DIAGONAL_ROWS};
    const char *b = s.b.data + column * s.b.strip_stride;
    const tw_diagonal_step *step = s.stream.indices;
    const real *values = s.stream.values;
    for (int64_t group = 0; group < s.stream.groups; group++) {
        const uint16_t *rows = s.stream.rows + group * DIAGONAL_ROWS;
        real tile[DIAGONAL_ROWS];
        vec accumulators[DIAGONAL_VECTORS];
        if (s.from)
            narrow_start(&s, shape, rows, column, tile);
        TW_UNROLLED_FOR (v, DIAGONAL_VECTORS)
            accumulators[v] = s.from ? vec_load(&tile[v * LANES]) : vec_zero();
        for (const tw_diagonal_step *end = step + s.stream.steps[group]; step < end; step++) {
            TW_UNROLLED_FOR (v, DIAGONAL_VECTORS)
                accumulators[v] = vec_fma(vec_load(&values[v * LANES]),
                                          diagonal_load(b, b_row, (int64_t)step->first + v * LANES,
                                                        step->rows >> v * LANES),
                                          accumulators[v]);
            values += DIAGONAL_ROWS;
        }
        /* A sweep lists its rows in ascending order. */
        const uint16_t last = rows[DIAGONAL_ROWS - 1];
        const bool one_run =
            s.to_row == REAL_BYTES && last != TW_NO_ROW && last - rows[0] == DIAGONAL_ROWS - 1;
        char *to = one_run ? s.to + (rows[0] + column) * REAL_BYTES : (char *)tile;
        TW_UNROLLED_FOR (v, DIAGONAL_VECTORS)
            vec_store(to + v * VECTOR_BYTES, accumulators[v]);
        if (!one_run)
            narrow_end(&s, shape, rows, column, tile);
    }
}

static void diagonal_sweep(const tw_spmm_args *sweep) {
    for (int64_t column = 0; column < sweep->b.columns; column++) {
        if (sweep->b.row_stride == REAL_BYTES)
            diagonal_groups(*sweep, column, REAL_BYTES);
        else
            diagonal_groups(*sweep, column, sweep->b.row_stride);
    }
}

#endif
