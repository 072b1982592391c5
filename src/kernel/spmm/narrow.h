/* Products whose panel is narrower than a vector. Vectors run down a group's rows instead, and
 * reach the rows of the result through a small tile in memory. */
#ifndef TW_KERNEL_SPMM_NARROW_H
#define TW_KERNEL_SPMM_NARROW_H

#include "kernel/kernel.h"
#include "simd/simd.h"

enum {
    PIECE_ROWS = 8,
    TALL_VECTORS = 3, /* with TALL_COLUMNS: twelve accumulators, and three of values */
    TALL_COLUMNS = 4,
    TALL_ROWS = TALL_VECTORS * LANES,
};

/* Element (r, j) of a group's tile is tile[r * down + j * across]. */
typedef struct {
    int rows, width, down, across;
} narrow_shape;

TW_INLINE void narrow_start(const tw_spmm_args *s, narrow_shape shape, const uint16_t *rows,
                            int64_t column, real *tile) {
    for (int r = 0; r < shape.rows; r++) {
        int64_t row = rows[r] == TW_NO_ROW ? rows[0] : rows[r];
        const char *from = s->from + row * s->from_row + column * REAL_BYTES;
        TW_UNROLLED_FOR (j, shape.width)
            tile[r * shape.down + j * shape.across] = real_load(from + j * REAL_BYTES);
    }
}

TW_INLINE void narrow_end_row(char *to, narrow_shape shape, int r, const real *tile) {
    real piece[TALL_COLUMNS];
    TW_UNROLLED_FOR (j, shape.width)
        piece[j] = tile[r * shape.down + j * shape.across];
    memcpy(to, piece, (size_t)shape.width * sizeof(real));
}

TW_INLINE void narrow_end(const tw_spmm_args *s, narrow_shape shape, const uint16_t *rows,
                          int64_t column, const real *tile) {
    char *const to = s->to + column * REAL_BYTES;
    const int64_t to_row = s->to_row;
    if (shape.rows <= 16 && rows[shape.rows - 1] != TW_NO_ROW) {
        TW_UNROLLED_FOR (r, shape.rows)
            narrow_end_row(to + rows[r] * to_row, shape, r, tile);
        return;
    }
    for (int r = 0; r < shape.rows && rows[r] != TW_NO_ROW; r++)
        narrow_end_row(to + rows[r] * to_row, shape, r, tile);
}

#if VECTOR_BYTES <= 32
/* Sparse: a vector holds a piece of `width` columns from each of LANES / width rows. */
TW_INLINE void piece_sweep(const tw_spmm_args *sweep, int width) {
    const tw_spmm_args s = *sweep;
    const narrow_shape shape = {PIECE_ROWS, width, width, 1};
    const int pieces = LANES / width, vectors = PIECE_ROWS / pieces;
    for (int64_t strip = 0; strip * width < s.b.columns; strip++) {
        const char *b = s.b.data + strip * s.b.strip_stride;
        const uint16_t *rows = s.stream.rows, *indices = s.stream.indices;
        const real *values = s.stream.values;
        for (int64_t group = 0; group < s.stream.groups; group++, rows += PIECE_ROWS) {
            real tile[PIECE_ROWS * LANES];
            vec accumulators[PIECE_ROWS];
            if (s.from)
                narrow_start(&s, shape, rows, strip * width, tile);
            TW_UNROLLED_FOR (v, vectors)
                accumulators[v] = s.from ? vec_load(&tile[v * LANES]) : vec_zero();
            for (uint32_t steps = s.stream.steps[group]; steps > 0; steps--) {
                TW_UNROLLED_FOR (v, vectors)
                    accumulators[v] = vec_fma(
                        vec_spread(&values[v * pieces], width),
                        vec_gather(b, &indices[v * pieces], sizeof(real), width), accumulators[v]);
                indices += PIECE_ROWS;
                values += PIECE_ROWS;
            }
            TW_UNROLLED_FOR (v, vectors)
                vec_store(&tile[v * LANES], accumulators[v]);
            narrow_end(&s, shape, rows, strip * width, tile);
        }
    }
}
#endif

/* Dense: a step is a column of A in TALL_VECTORS vectors, times `width` elements of B. */
TW_INLINE void tall_tile(const tw_spmm_args *s, const tw_stream *group, int64_t strip, int width) {
    const narrow_shape shape = {TALL_ROWS, width, 1, TALL_ROWS};
    const char *b = s->b.data + strip * s->b.strip_stride;
    const uint16_t *indices = group->indices;
    const real *values = group->values;
    real tile[TALL_COLUMNS * TALL_ROWS];
    vec accumulators[TALL_COLUMNS * TALL_VECTORS];
    if (s->from)
        narrow_start(s, shape, group->rows, strip * s->b.strip, tile);
    TW_UNROLLED_FOR (i, width * TALL_VECTORS)
        accumulators[i] = s->from ? vec_load(&tile[i * LANES]) : vec_zero();
    for (uint32_t step = 0; step < *group->steps; step++, values += TALL_ROWS) {
        const char *row = b + indices[step] * REAL_BYTES;
        vec of_a[TALL_VECTORS];
        TW_UNROLLED_FOR (v, TALL_VECTORS)
            of_a[v] = vec_load(&values[v * LANES]);
        TW_UNROLLED_FOR (j, width) {
            vec of_b = vec_splat(real_load(row + j * REAL_BYTES));
            TW_UNROLLED_FOR (v, TALL_VECTORS)
                accumulators[j * TALL_VECTORS + v] =
                    vec_fma(of_a[v], of_b, accumulators[j * TALL_VECTORS + v]);
        }
    }
    TW_UNROLLED_FOR (i, width * TALL_VECTORS)
        vec_store(&tile[i * LANES], accumulators[i]);
    narrow_end(s, shape, group->rows, strip * s->b.strip, tile);
}

static void tall_sweep(const tw_spmm_args *sweep) {
    const tw_spmm_args s = *sweep;
    for (tw_stream group = s.stream; group.groups > 0; group.groups--, group.steps++) {
        for (int64_t strip = 0; strip * s.b.strip < s.b.columns; strip++) {
            int64_t left = s.b.columns - strip * s.b.strip,
                    width = left < s.b.strip ? left : s.b.strip;
            TW_UNROLLED_FOR (j, TALL_COLUMNS)
                if (width == j + 1)
                    tall_tile(&s, &group, strip, j + 1);
        }
        group.rows += TALL_ROWS;
        group.indices = (const uint16_t *)group.indices + *group.steps;
        group.values = (const real *)group.values + (size_t)*group.steps * TALL_ROWS;
    }
}

#endif
