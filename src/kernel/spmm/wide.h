/* The SpMM microkernel with vectors along the panel: for each value of A, one broadcast and an FMA
 * per vector of the strip. A rows x vectors tile of accumulators stays in registers for a group.
 *
 * The sparse and direct formats load B for every FMA, so they run at the rate of the cache that
 * holds the band. The dense format loads a row of B once for the whole group.
 *
 * What only a group's start and end need is reloaded from memory each time. Held in locals, it
 * makes GCC spill the inner loop's pointers, at a third of the speed. */
#ifndef TW_KERNEL_SPMM_WIDE_H
#define TW_KERNEL_SPMM_WIDE_H

#include "kernel/describe.h"
#include "kernel/epilogue/apply.h"

#ifdef TW_INT8_NAME
#include "kernel/int8/words.h"
#define multiply_add vec_dot
#else
#define multiply_add vec_fma
#endif

enum { WIDE_MOST_ROWS = 8, WIDE_ROWS_AHEAD = 4 /* of C, when prefetching */ };

#define WIDE_INDEX_BYTES(format, rows)                                                             \
    ((format) == TW_FORMAT_direct     ? 4                                                          \
     : (format) == TW_FORMAT_dense    ? 2                                                          \
     : (format) == TW_FORMAT_gathered ? TW_DOT_TERMS * (rows)                                      \
                                      : 2 * (rows))

/* Constant wherever it is passed, so that every loop over it unrolls. */
typedef struct {
    tw_format_id format;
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
    bool prefetch, has_epilogue;
    real_epilogue epilogue;
    tw_rescale rescale; /* at the strip's first column; without `rows`, none */
} wide_strip;

typedef vec wide_tile[WIDE_MOST_ROWS][MOST_VECTORS];

TW_INLINE void wide_start(const wide_strip *s, wide_shape shape, const uint16_t *rows,
                          wide_tile accumulators) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (s->from && (r == 0 || rows[r] != TW_NO_ROW)) {
            const char *from = s->from + rows[r] * s->from_row;
            TW_SETTLE(from);
            TW_UNROLLED_FOR (v, shape.vectors)
                accumulators[r][v] = vec_load(from + v * VECTOR_BYTES);
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                accumulators[r][v] = vec_zero();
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
    return (size_t)WIDE_INDEX_BYTES(shape.format, shape.rows);
}

/* An x86 address scales the count by at most 8, and loses its place in an FMA if it has one. */
TW_INLINE bool wide_counts_values(wide_shape shape) {
    return shape.format != TW_FORMAT_dense && shape.vectors > 1;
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
    if (shape.format == TW_FORMAT_direct)
        return ((const uint32_t *)indices)[i];
    if (shape.format == TW_FORMAT_dense || shape.rows == 1)
        return ((const uint16_t *)indices)[shape.format == TW_FORMAT_dense ? 0 : i];
    uint32_t two;
    memcpy(&two, indices + (size_t)i / 2 * sizeof two, sizeof two);
    return i % 2 == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) ? two & UINT16_MAX : two >> 16;
}

TW_INLINE const char *wide_row(const wide_cursor *at, wide_shape shape, int i) {
    const int64_t unit = shape.format == TW_FORMAT_direct ? at->b_row : WIDE_INDEX_UNIT;
    const char *row = at->b + (int64_t)wide_index(at, shape, i) * unit;
    if (shape.vectors > 1)
        TW_SETTLE(row);
    return row;
}

TW_INLINE void wide_fetch(const wide_cursor *at, wide_shape shape, int r, vec of_b[MOST_VECTORS]) {
#ifdef TW_INT8_NAME
    if (shape.format == TW_FORMAT_gathered) {
        gather_words(at->b, (const uint8_t *)at->indices + at->read + r * TW_DOT_TERMS, of_b);
        return;
    }
#endif
    const char *row = wide_row(at, shape, r);
    TW_UNROLLED_FOR (v, shape.vectors)
        of_b[v] = shape.ragged && v == shape.vectors - 1
                      ? vec_load_part(row + v * VECTOR_BYTES, at->last_lanes)
                      : vec_load(row + v * VECTOR_BYTES);
}

TW_INLINE void wide_step(wide_cursor *at, wide_shape shape, wide_tile accumulators) {
    vec of_b[MOST_VECTORS];
    TW_UNROLLED_FOR (r, shape.rows) {
        const vec value = wide_value(at, shape, r);
        if (r == 0 || shape.format != TW_FORMAT_dense)
            wide_fetch(at, shape, r, of_b);
        /* With one vector, it is the value that the FMA should take from memory. */
        if (shape.vectors == 1)
            of_b[0] = vec_keep(of_b[0]);
        TW_UNROLLED_FOR (v, shape.vectors)
            accumulators[r][v] = multiply_add(value, of_b[v], accumulators[r][v]);
    }
    wide_advance(at, shape);
}

/* Vector by vector, so that two rows of accumulators need only three more registers. */
TW_INLINE void wide_shared_step(wide_cursor *at, wide_shape shape, wide_tile accumulators) {
    const vec first = wide_value(at, shape, 0), second = wide_value(at, shape, 1);
    const char *row = wide_row(at, shape, 0);
    TW_UNROLLED_FOR (v, shape.vectors) {
        vec of_b = vec_keep(vec_load(row + v * VECTOR_BYTES));
        accumulators[0][v] = multiply_add(first, of_b, accumulators[0][v]);
        accumulators[1][v] = multiply_add(second, of_b, accumulators[1][v]);
    }
    wide_advance(at, shape);
}

TW_INLINE int64_t wide_mapped(const wide_strip *s, int64_t row) {
    return s->row_map ? s->row_map[row] : row;
}

TW_INLINE void wide_end(const wide_strip *s, wide_shape shape, const uint16_t *rows,
                        wide_tile accumulators) {
    TW_UNROLLED_FOR (r, shape.rows) {
        if (r > 0 && rows[r] == TW_NO_ROW)
            return;
        const int64_t row = wide_mapped(s, rows[r]);
        char *to = s->to + row * s->to_row;
        TW_SETTLE(to);
#ifdef TW_INT8_NAME
        if (s->rescale.rows)
            rescale_row(&s->rescale, row, shape.vectors, accumulators[r]);
#endif
        if (s->has_epilogue) {
            vec bias = bias_of_row(&s->epilogue, row);
            TW_UNROLLED_FOR (v, shape.vectors)
                apply_epilogue(&s->epilogue, accumulators[r][v], bias, to + v * VECTOR_BYTES,
                               REAL_BYTES, v == shape.vectors - 1 ? s->last_lanes : LANES);
        } else {
            TW_UNROLLED_FOR (v, shape.vectors)
                vec_store(to + v * VECTOR_BYTES, accumulators[r][v]);
        }
    }
}

TW_INLINE void wide_steps(wide_cursor *at, wide_shape shape, const tw_stream *stream, int64_t group,
                          bool prefetch, wide_tile accumulators) {
    const size_t end = at->read + stream->steps[group] * wide_index_bytes(shape);
    if (shape.format == TW_FORMAT_paired)
        for (const size_t own = at->read + stream->shared[group] * wide_index_bytes(shape);
             at->read < own;)
            wide_shared_step(at, shape, accumulators);
    while (shape.format == TW_FORMAT_direct && prefetch && at->read < end) {
        prefetch_row(wide_row(at, shape, TW_STEPS_AHEAD), shape.vectors);
        wide_step(at, shape, accumulators);
    }
    while (TW_HOT(at->read < end))
        wide_step(at, shape, accumulators);
}

TW_INLINE void wide_groups(const wide_strip *s, const tw_stream *stream, wide_shape shape) {
    const int groups_ahead = (WIDE_ROWS_AHEAD + shape.rows - 1) / shape.rows;
    wide_cursor at = {s->b, stream->indices, stream->values, 0, s->b_row, s->last_lanes};
    const uint16_t *rows = stream->rows;
    for (int64_t group = 0; group < stream->groups; group++, rows += shape.rows) {
        if (s->prefetch && group + groups_ahead < stream->groups - 1) {
            TW_UNROLLED_FOR (r, shape.rows)
                prefetch_row(s->to +
                                 wide_mapped(s, rows[groups_ahead * shape.rows + r]) * s->to_row,
                             shape.vectors);
        }
        wide_tile accumulators;
        wide_start(s, shape, rows, accumulators);
        wide_steps(&at, shape, stream, group, s->prefetch, accumulators);
        wide_end(s, shape, rows, accumulators);
    }
}

typedef void wide_body(const wide_strip *s, const tw_stream *stream);

/* Runs each strip on the body of its width: bodies[ragged][vectors - 1]. Kernels that only read a
 * packed B have no ragged bodies. */
static void wide_sweep(const tw_spmm_args *args, wide_body *const bodies[2][MOST_VECTORS]) {
    const tw_b_panel *b = &args->b;
    wide_strip s = {.b_row = b->row_stride,
                    .from_row = args->from_row,
                    .to_row = args->to_row,
                    .row_map = args->row_map,
                    .prefetch = args->prefetch,
                    .has_epilogue = args->epilogue,
                    .epilogue = load_epilogue(args->epilogue)};
    for (int64_t strip = 0, column = 0; column < b->columns; strip++, column += b->strip) {
        const int64_t width = tw_min(b->strip, b->columns - column);
        s.b = b->data + strip * b->strip_stride;
        s.from = args->from ? args->from + column * REAL_BYTES : NULL;
        s.to = args->to + column * REAL_BYTES;
        if (args->rescale)
            s.rescale = (tw_rescale){args->rescale->rows, args->rescale->scales + column,
                                     args->rescale->zeros + column};
        s.last_lanes = (int)((width - 1) % LANES + 1);
        bodies[s.last_lanes < LANES && bodies[1][0]][(width - 1) / LANES](&s, &args->stream);
    }
}

/* Defines sweep_NAME, with `rows` x `most` accumulators. */
#define WIDE_BODY(vectors, name, format, rows, most, ragged)                                       \
    static void name##_##vectors(const wide_strip *s, const tw_stream *stream) {                   \
        if ((vectors) <= (most))                                                                   \
            wide_groups(s, stream, (wide_shape){TW_FORMAT_##format, rows, vectors, ragged});       \
    }
#define MOST_RAGGED(format, most) (TW_FORMAT_##format == TW_FORMAT_direct ? (most) : 0)
#define WIDE_SWEEP(name, format, rows, most)                                                       \
    EACH_WIDTH(WIDE_BODY, name, format, rows, most, false)                                         \
    EACH_WIDTH(WIDE_BODY, name##_ragged, format, rows, MOST_RAGGED(format, most), true)            \
    static void sweep_##name(const tw_spmm_args *args) {                                           \
        static wide_body *const bodies[2][MOST_VECTORS] = {                                        \
            {EACH_WIDTH(BODY_UP_TO, name, most)},                                                  \
            {EACH_WIDTH(BODY_UP_TO, name##_ragged, MOST_RAGGED(format, most))}};                   \
        wide_sweep(args, bodies);                                                                  \
    }

#endif
