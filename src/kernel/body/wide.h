/* The product with vectors along the panel: for each value of A, one broadcast and an FMA for each
 * vector of the strip. A tile of rows x vectors sums stays in registers for a group's steps.
 *
 * The sparse and direct families load B for every FMA, so they run at the rate of the cache that
 * holds the band. The dense family loads a row of B once for the whole group.
 *
 * What only a group's start and end need is read from the sweep each time. Held in locals, it
 * crowds the inner loop's pointers out of GCC's registers, at a third of the speed. */
#ifndef TW_KERNEL_BODY_WIDE_H
#define TW_KERNEL_BODY_WIDE_H

#include "base/sizes.h"
#include "kernel/body/finish.h"

enum {
    WIDE_MOST_ROWS = 8,
    WIDE_MOST_VECTORS = 16,
    WIDE_ROWS_AHEAD = 4, /* of the result, when prefetching */
    WIDE_INDEX_UNIT = 8, /* the largest scale that an x86 address applies for free */
};

#define WIDE_SHARES(family, rows) ((family) == TW_SPARSE && (rows) == 2)

/* Constant wherever it is passed, so that every loop over it unrolls. */
typedef struct {
    tw_family family;
    int rows, vectors;
    bool ragged; /* B's last vector is partial, and may be at the edge of the caller's array */
} wide_shape;

/* One strip of a sweep. */
typedef struct {
    const char *b, *from;
    char *to;
    int64_t b_row, from_row, to_row;
    const int64_t *row_map;
    int last_lanes;
    bool prefetch, finished;
    finisher finish;
} wide_strip;

typedef vec wide_tile[WIDE_MOST_ROWS][WIDE_MOST_VECTORS];

TW_INLINE void wide_prefetch(const char *row, int vectors) {
    TW_SETTLE(row);
    TW_UNROLLED_FOR (line, (vectors * VECTOR_BYTES + TW_CACHE_LINE - 1) / TW_CACHE_LINE)
        __builtin_prefetch(row + line * TW_CACHE_LINE);
}

TW_INLINE void wide_start(const wide_strip *s, wide_shape shape, const uint16_t *rows,
                          wide_tile sums) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (s->from && (r == 0 || rows[r] != TW_NO_ROW)) {
            const char *from = s->from + rows[r] * s->from_row;
            TW_SETTLE(from);
            TW_UNROLLED_FOR (v, shape.vectors)
                sums[r][v] = vec_load(from + v * VECTOR_BYTES);
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                sums[r][v] = vec_zero();
        }
    }
}

/* Where a body stands in its stream, and what its steps need. Instructions limit these kernels as
 * much as loads do, so one count, of the bytes of indices read, finds both indices and values. */
typedef struct {
    const char *b, *indices, *values;
    size_t read;
    int64_t b_row;
    int last_lanes;
} wide_cursor;

TW_INLINE size_t wide_index_bytes(wide_shape shape) {
    return shape.family == TW_DIRECT ? 4 : shape.family == TW_DENSE ? 2 : 2 * (size_t)shape.rows;
}

/* An x86 address scales the count by at most 8, and loses its place in an FMA if it has one. */
TW_INLINE bool wide_counts_values(wide_shape shape) {
    return shape.family != TW_DENSE && shape.vectors > 1;
}

TW_INLINE vec wide_value(const wide_cursor *at, wide_shape shape, int r) {
    const size_t scale = (size_t)shape.rows * sizeof(real) / wide_index_bytes(shape);
    return vec_splat(
        ((const real *)(at->values + (wide_counts_values(shape) ? at->read * scale : 0)))[r]);
}

TW_INLINE void wide_advance(wide_cursor *at, wide_shape shape) {
    at->read += wide_index_bytes(shape);
    TW_SETTLE(at->read);
    if (!wide_counts_values(shape)) {
        at->values += shape.rows * REAL_BYTES;
        TW_SETTLE(at->values);
    }
}

/* One load serves two rows. */
TW_INLINE size_t wide_index(const wide_cursor *at, wide_shape shape, int i) {
    const char *indices = at->indices + at->read;
    if (shape.family == TW_DIRECT)
        return ((const uint32_t *)indices)[i];
    if (shape.family == TW_DENSE || shape.rows == 1)
        return ((const uint16_t *)indices)[shape.family == TW_DENSE ? 0 : i];
    uint32_t two;
    memcpy(&two, indices + (size_t)i / 2 * sizeof two, sizeof two);
    return i % 2 == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) ? two & UINT16_MAX : two >> 16;
}

TW_INLINE const char *wide_row(const wide_cursor *at, wide_shape shape, int i) {
    const int64_t unit = shape.family == TW_DIRECT ? at->b_row : WIDE_INDEX_UNIT;
    const char *row = at->b + (int64_t)wide_index(at, shape, i) * unit;
    if (shape.vectors > 1)
        TW_SETTLE(row);
    return row;
}

TW_INLINE void wide_step(wide_cursor *at, wide_shape shape, wide_tile sums) {
    vec of_b[WIDE_MOST_VECTORS];
    TW_UNROLLED_FOR (r, shape.rows) {
        const vec value = wide_value(at, shape, r);
        if (r == 0 || shape.family != TW_DENSE) {
            const char *row = wide_row(at, shape, r);
            TW_UNROLLED_FOR (v, shape.vectors)
                of_b[v] = shape.ragged && v == shape.vectors - 1
                              ? vec_load_part(row + v * VECTOR_BYTES, at->last_lanes)
                              : vec_load(row + v * VECTOR_BYTES);
        }
        /* With one vector, it is the value that the FMA should take from memory. */
        if (shape.vectors == 1)
            of_b[0] = vec_keep(of_b[0]);
        TW_UNROLLED_FOR (v, shape.vectors)
            sums[r][v] = vec_fma(value, of_b[v], sums[r][v]);
    }
    wide_advance(at, shape);
}

/* Vector by vector, so that two rows of sums need only three more registers. */
TW_INLINE void wide_shared_step(wide_cursor *at, wide_shape shape, wide_tile sums) {
    const vec first = wide_value(at, shape, 0), second = wide_value(at, shape, 1);
    const char *row = wide_row(at, shape, 0);
    TW_UNROLLED_FOR (v, shape.vectors) {
        vec of_b = vec_keep(vec_load(row + v * VECTOR_BYTES));
        sums[0][v] = vec_fma(first, of_b, sums[0][v]);
        sums[1][v] = vec_fma(second, of_b, sums[1][v]);
    }
    wide_advance(at, shape);
}

TW_INLINE int64_t wide_mapped(const wide_strip *s, int64_t row) {
    return s->row_map ? s->row_map[row] : row;
}

TW_INLINE void wide_end(const wide_strip *s, wide_shape shape, const uint16_t *rows,
                        wide_tile sums) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (r > 0 && rows[r] == TW_NO_ROW)
            return;
        const int64_t row = wide_mapped(s, rows[r]);
        char *to = s->to + row * s->to_row;
        TW_SETTLE(to);
        if (s->finished) {
            vec bias = bias_of_row(&s->finish, row);
            TW_UNROLLED_FOR (v, shape.vectors)
                finish_vector(&s->finish, sums[r][v], bias, to + v * VECTOR_BYTES, REAL_BYTES,
                              v == shape.vectors - 1 ? s->last_lanes : LANES);
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                vec_store(to + v * VECTOR_BYTES, sums[r][v]);
        }
    }
}

TW_INLINE void wide_steps(wide_cursor *at, wide_shape shape, const tw_stream *stream, int64_t group,
                          bool prefetch, wide_tile sums) {
    const size_t end = at->read + stream->steps[group] * wide_index_bytes(shape);
    if (WIDE_SHARES(shape.family, shape.rows))
        for (const size_t own = at->read + stream->shared[group] * wide_index_bytes(shape);
             at->read < own;)
            wide_shared_step(at, shape, sums);
    while (shape.family == TW_DIRECT && prefetch && at->read < end) {
        wide_prefetch(wide_row(at, shape, TW_STEPS_AHEAD), shape.vectors);
        wide_step(at, shape, sums);
    }
    while (TW_HOT(at->read < end))
        wide_step(at, shape, sums);
}

TW_INLINE void wide_groups(const wide_strip *s, const tw_stream *stream, wide_shape shape) {
    const int groups_ahead = (WIDE_ROWS_AHEAD + shape.rows - 1) / shape.rows;
    wide_cursor at = {s->b, stream->indices, stream->values, 0, s->b_row, s->last_lanes};
    const uint16_t *rows = stream->rows;
    for (int64_t group = 0; group < stream->groups; group++, rows += shape.rows) {
        if (s->prefetch && group + groups_ahead < stream->groups - 1) {
            TW_UNROLLED_FOR (r, shape.rows)
                wide_prefetch(s->to +
                                  wide_mapped(s, rows[groups_ahead * shape.rows + r]) * s->to_row,
                              shape.vectors);
        }
        wide_tile sums;
        wide_start(s, shape, rows, sums);
        wide_steps(&at, shape, stream, group, s->prefetch, sums);
        wide_end(s, shape, rows, sums);
    }
}

typedef void wide_body(const wide_strip *s, const tw_stream *stream);

/* Strip after strip, each by the body of its own width: bodies[ragged][vectors - 1]. Kernels that
 * read a packed B have no ragged bodies. */
static void wide_sweep(const tw_sweep *sweep, bool samples,
                       wide_body *const bodies[2][WIDE_MOST_VECTORS]) {
    wide_strip s = {.b_row = sweep->b_row,
                    .from_row = sweep->from_row,
                    .to_row = sweep->to_row,
                    .row_map = sweep->row_map,
                    .prefetch = sweep->prefetch,
                    .finished = sweep->finish,
                    .finish = finisher_for(sweep->finish)};
    for (int64_t strip = 0, column = 0; column < sweep->columns; strip++, column += sweep->strip) {
        const int64_t width = tw_min(sweep->strip, sweep->columns - column);
        s.b = sweep->b + strip * sweep->b_strip;
        s.from = sweep->from ? sweep->from + column * REAL_BYTES : NULL;
        s.to = samples ? sweep->to : sweep->to + column * REAL_BYTES;
        s.finished |= samples && strip > 0;
        s.last_lanes = (int)((width - 1) % LANES + 1);
        bodies[s.last_lanes < LANES && bodies[1][0]][(width - 1) / LANES](&s, &sweep->stream);
    }
}

#endif
