/* Products whose panel is narrower than a vector. Vectors run down a group's rows instead, and
 * reach the rows of the result through a small tile in memory. */
#ifndef TW_KERNEL_SPMM_NARROW_H
#define TW_KERNEL_SPMM_NARROW_H

#include "kernel/kernel.h"
#include "simd/pieces.h"

enum {
    NARROW_ROWS = 8,  /* of a sparse group */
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
    real row[TALL_COLUMNS];
    TW_UNROLLED_FOR (j, shape.width)
        row[j] = tile[r * shape.down + j * shape.across];
    memcpy(to, row, (size_t)shape.width * sizeof(real));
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
/* Loads limit the speed, so a step's indices come in 64-bit words, which are halved. They have 16
 * bits, or 32 if they are `far`. */
TW_INLINE void narrow_indices(const void *step, bool far, uint64_t indices[NARROW_ROWS]) {
    const int big = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, in_a_half = far ? 1 : 2;
    TW_UNROLLED_FOR (i, NARROW_ROWS / in_a_half) {
        uint64_t half;
        memcpy(&half, (const char *)step + i / 2 * 8, sizeof half);
        TW_SETTLE(half);
        half = i % 2 == big ? (uint32_t)half : half >> 32;
        indices[i * in_a_half] = half;
        if (!far) {
            indices[2 * i + big] = (uint16_t)half;
            indices[2 * i + !big] = (uint32_t)half >> 16;
        }
    }
}

/* Sparse: a vector holds `width` columns from each of LANES / width rows. This is the row in a lane
 * of accumulator v. One load of values then serves `width` accumulators, by shuffles that stay
 * within its pieces. */
TW_INLINE int row_in_lane(int width, int v, int lane) {
    return v / width * LANES + lane / PIECE_LANES * PIECE_LANES +
           (v % width * PIECE_LANES + lane % PIECE_LANES) / width;
}

TW_INLINE vec piece_start(const tw_spmm_args *s, const uint16_t *rows, int64_t column, int width,
                          int v) {
    const char *from[LANES];
    TW_UNROLLED_FOR (i, LANES / width) {
        const int row = rows[row_in_lane(width, v, i * width)];
        from[i] = s->from + (row == TW_NO_ROW ? rows[0] : row) * s->from_row + column * REAL_BYTES;
    }
    return vec_gather(from, width);
}

TW_INLINE void piece_step(const char *b, const uint16_t *step, const real *values, int width,
                          vec *accumulators) {
    uint64_t indices[NARROW_ROWS];
    narrow_indices(step, false, indices);
    TW_UNROLLED_FOR (v, NARROW_ROWS * width / LANES) {
        const vec loaded = vec_keep(vec_load(values + v / width * LANES));
        const char *rows[LANES];
        vec of_a;
        TW_UNROLLED_FOR (lane, LANES) {
            of_a[lane] = loaded[row_in_lane(width, v, lane) % LANES];
            rows[lane / width] = b + indices[row_in_lane(width, v, lane)] * sizeof(real);
        }
        accumulators[v] = vec_fma(of_a, vec_gather(rows, width), accumulators[v]);
    }
}

TW_INLINE void piece_sweep(const tw_spmm_args *sweep, int width) {
    const tw_spmm_args s = *sweep;
    const narrow_shape shape = {NARROW_ROWS, width, width, 1};
    const size_t bytes = (size_t)width * sizeof(real);
    const int vectors = NARROW_ROWS * width / LANES;
    for (int64_t strip = 0; strip * width < s.b.columns; strip++) {
        const char *b = s.b.data + strip * s.b.strip_stride;
        const uint16_t *rows = s.stream.rows, *indices = s.stream.indices;
        const real *values = s.stream.values;
        TW_SETTLE(b);
        for (int64_t group = 0; group < s.stream.groups; group++, rows += NARROW_ROWS) {
            real tile[NARROW_ROWS * LANES];
            vec accumulators[NARROW_ROWS];
            TW_UNROLLED_FOR (v, vectors)
                accumulators[v] =
                    s.from ? piece_start(&s, rows, strip * width, width, v) : vec_zero();
            for (uint32_t steps = s.stream.steps[group]; TW_HOT(steps > 0); steps--) {
                piece_step(b, indices, values, width, accumulators);
                indices += NARROW_ROWS;
                values += NARROW_ROWS;
            }
            TW_UNROLLED_FOR (v, vectors) {
                const vec sums = accumulators[v];
                TW_UNROLLED_FOR (i, LANES / width)
                    memcpy(tile + row_in_lane(width, v, i * width) * width,
                           (const real *)&sums + i * width, bytes);
            }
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
