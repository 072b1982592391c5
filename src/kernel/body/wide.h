/* The product with vectors along the panel: for each value of A, one broadcast and an FMA for each
 * vector of the strip. A tile of rows x vectors sums stays in registers for a group's steps.
 *
 * The sparse and direct families load B for every FMA, so they run at the rate of the cache that
 * holds the band. The dense family loads a row of B once for the whole group. */
#ifndef TW_KERNEL_BODY_WIDE_H
#define TW_KERNEL_BODY_WIDE_H

#include "kernel/body/finish.h"

enum {
    WIDE_MOST_ROWS = 8,
    WIDE_MOST_VECTORS = 8,
    WIDE_INDEX_UNIT = 8, /* the largest scale that an x86 address applies for free */
};

/* Constant wherever it is passed, so that every loop over it unrolls. */
typedef struct {
    tw_family family;
    int rows, vectors;
    bool ragged; /* B's last vector is partial, and may be at the edge of the caller's array */
} wide_shape;

typedef vec wide_tile[WIDE_MOST_ROWS][WIDE_MOST_VECTORS];

TW_INLINE int64_t wide_offset(int vector) {
    return (int64_t)vector * VECTOR_BYTES;
}

TW_INLINE void wide_start(const tw_sweep *s, wide_shape shape, const uint16_t *rows, int64_t column,
                          wide_tile sums) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (s->from && (r == 0 || rows[r] != TW_NO_ROW)) {
            const char *from = s->from + rows[r] * s->from_row + column * REAL_BYTES;
            TW_UNROLLED_FOR (v, shape.vectors)
                sums[r][v] = vec_load(from + wide_offset(v));
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                sums[r][v] = vec_zero();
        }
    }
}

TW_INLINE void wide_step(wide_shape shape, const char *b, int64_t b_row, int last_lanes,
                         const void *indices, const real *values, wide_tile sums) {
    vec of_b[WIDE_MOST_VECTORS];
    TW_UNROLLED_FOR (r, shape.rows) {
        vec value = vec_splat(values[r]);
        if (r == 0 || shape.family != TW_DENSE) {
            const char *row = shape.family == TW_DIRECT
                                  ? b + ((const uint32_t *)indices)[r] * b_row
                                  : b + (size_t)((const uint16_t *)indices)[r] * WIDE_INDEX_UNIT;
            TW_UNROLLED_FOR (v, shape.vectors)
                of_b[v] = shape.ragged && v == shape.vectors - 1
                              ? vec_load_part(row + wide_offset(v), last_lanes)
                              : vec_load(row + wide_offset(v));
        }
        TW_UNROLLED_FOR (v, shape.vectors)
            sums[r][v] = vec_fma(value, of_b[v], sums[r][v]);
    }
}

TW_INLINE void wide_end(const tw_sweep *s, const finisher *f, wide_shape shape,
                        const uint16_t *rows, int64_t column, int last_lanes, wide_tile sums) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (r > 0 && rows[r] == TW_NO_ROW)
            return;
        char *to = s->to + rows[r] * s->to_row + column * REAL_BYTES;
        if (s->finish) {
            vec bias = bias_of_row(f, rows[r]);
            TW_UNROLLED_FOR (v, shape.vectors)
                finish_vector(f, sums[r][v], bias, to + wide_offset(v), REAL_BYTES,
                              v == shape.vectors - 1 ? last_lanes : LANES);
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                vec_store(to + wide_offset(v), sums[r][v]);
        }
    }
}

/* Sweeps `count` strips of `width` columns, from strip `first` on. Each group crosses all of them,
 * so that its part of the stream is fetched once. */
TW_INLINE void wide_strips(const tw_sweep *sweep, wide_shape shape, int64_t first, int64_t count,
                           int64_t width) {
    const tw_sweep s = *sweep; /* a copy, which stores to C cannot alias */
    const finisher f = finisher_for(s.finish);
    const int last_lanes = (int)(width - (int64_t)(shape.vectors - 1) * LANES);
    const int64_t index_bytes = shape.family == TW_DIRECT  ? 4 * shape.rows
                                : shape.family == TW_DENSE ? 2
                                                           : 2 * shape.rows;
    const uint16_t *rows = s.stream.rows;
    const char *indices = s.stream.indices;
    const real *values = s.stream.values;

    for (int64_t group = 0; group < s.stream.groups; group++) {
        int64_t steps = s.stream.steps[group];
        for (int64_t strip = first; strip < first + count; strip++) {
            const char *b = s.b + strip * s.b_strip;
            wide_tile sums;
            wide_start(&s, shape, rows, strip * s.strip, sums);
            for (int64_t step = 0; step < steps; step++)
                wide_step(shape, b, s.b_row, last_lanes, indices + step * index_bytes,
                          values + step * shape.rows, sums);
            wide_end(&s, &f, shape, rows, strip * s.strip, last_lanes, sums);
        }
        rows += shape.rows;
        indices += steps * index_bytes;
        values += steps * shape.rows;
    }
}

/* Whole strips, then the narrower one at the end, each by the body of its own width. */
TW_INLINE void wide_sweep(const tw_sweep *s, wide_shape widest) {
    for (int64_t strip = 0, count; strip * s->strip < s->columns; strip += count) {
        int64_t left = s->columns - strip * s->strip, width = left < s->strip ? left : s->strip;
        count = left / width;
        TW_UNROLLED_FOR (v, widest.vectors) {
            if ((width - 1) / LANES != v)
                continue;
            if (widest.family == TW_DIRECT && width % LANES)
                wide_strips(s, (wide_shape){TW_DIRECT, widest.rows, v + 1, true}, strip, count,
                            width);
            else
                wide_strips(s, (wide_shape){widest.family, widest.rows, v + 1, false}, strip, count,
                            width);
        }
    }
}

#endif
