/* The SpMM microkernel with vectors along the panel: for each value of A, one broadcast and an FMA
 * per vector of the strip. A rows x vectors tile of accumulators stays in registers for a group.
 *
 * The sparse and direct formats load B for every FMA, so they run at the rate of the cache that
 * holds the band. The paired format shares some loads between two rows, and the dense format loads
 * a row of B once for the whole group.
 *
 * Scalar loads take the vectors' ports, and a group may have only a dozen steps, so what it does at
 * its start and end counts too. All but a plain store is therefore kept off that path. */
#ifndef TW_KERNEL_SPMM_WIDE_H
#define TW_KERNEL_SPMM_WIDE_H

#include "kernel/describe.h"
#include "kernel/epilogue/apply.h"
#include "simd/pieces.h"

#ifdef TW_INT8_NAME
#include "kernel/int8/words.h"
#define multiply_add vec_dot
#elif defined(TW_SIMD_BF16_H)
#define multiply_add vec_dot_pairs
#else
#define multiply_add vec_fma
#endif

enum { WIDE_MOST_ROWS = 8 };

/* Prefetch distances in C and in A's indices, and how early indices are loaded. */
enum { WIDE_ROWS_AHEAD = 4, WIDE_BYTES_AHEAD = 1024, WIDE_WORDS_AHEAD = 3 };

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
    vec *tile; /* accumulators on their way to wide_finish */
    tw_stream stream;
    const char *b, *from;
    char *to;
    int64_t b_row, from_row, to_row;
    const int64_t *row_map;
    int last_lanes;
    bool prefetch, prefetch_stream, bypass, has_epilogue;
    real_epilogue epilogue;
    tw_rescale rescale; /* at the strip's first column; without `rows`, none */
} wide_strip;

typedef vec wide_tile[WIDE_MOST_ROWS][MOST_VECTORS];

TW_INLINE void wide_start(const char *first, int64_t from_row, wide_shape shape,
                          const uint16_t *rows, wide_tile accumulators) {
    if (!first) {
        TW_UNROLLED_FOR (r, shape.rows)
            TW_UNROLLED_FOR (v, shape.vectors)
                accumulators[r][v] = vec_zero();
        return;
    }
    TW_UNROLLED_FOR (r, shape.rows) {
        const int64_t row = rows[r];
        const char *from = first + (r == 0 || row != TW_NO_ROW ? row : 0) * from_row;
        TW_SETTLE(from);
        TW_UNROLLED_FOR (v, shape.vectors)
            accumulators[r][v] = vec_load(from + v * VECTOR_BYTES);
    }
}

/* Where a body stands in its stream, and what its steps need. Instructions limit these kernels as
 * much as loads do, so one count, of the bytes of indices read, finds both indices and values.
 *
 * Indices are loaded a *word* of up to eight bytes at a time, some words before their use. A core
 * issues its oldest loads first, so an index that is loaded in its own step waits behind the
 * previous step's vectors, and the load ports then idle until it arrives. */
typedef struct {
    const char *b, *indices, *values;
    size_t read;
    uint64_t word, ahead[WIDE_WORDS_AHEAD];
    int64_t b_row;
    int last_lanes;
    bool prefetch;
} wide_cursor;

TW_INLINE size_t wide_index_bytes(wide_shape shape) {
    return (size_t)WIDE_INDEX_BYTES(shape.format, shape.rows);
}

TW_INLINE size_t wide_word_bytes(wide_shape shape) {
    return wide_index_bytes(shape) < sizeof(uint64_t) ? wide_index_bytes(shape) : sizeof(uint64_t);
}

/* The direct format waits for B, and the dense one for its FMAs. The others wait for load ports. */
TW_INLINE bool wide_is_load_bound(wide_shape shape) {
    return shape.format != TW_FORMAT_direct && shape.format != TW_FORMAT_dense;
}

TW_INLINE uint64_t wide_load_word(const wide_cursor *at, wide_shape shape, size_t number) {
    const size_t bytes = wide_word_bytes(shape);
    const char *from = at->indices + at->read + number * bytes;
    uint64_t word = bytes == 2   ? *(uint16_t *)memcpy(&(uint16_t){0}, from, 2)
                    : bytes == 4 ? *(uint32_t *)memcpy(&(uint32_t){0}, from, 4)
                                 : *(uint64_t *)memcpy(&(uint64_t){0}, from, 8);
    TW_SETTLE(word);
    return word;
}

/* A step's i-th index. They are taken in order, and each word's first one moves the queue on. */
TW_INLINE size_t wide_index(wide_cursor *at, wide_shape shape, size_t i) {
    if (!wide_is_load_bound(shape))
        return wide_load_word(at, shape, 0);
    const size_t bytes = shape.format == TW_FORMAT_gathered ? 1 : 2;
    const size_t in_a_word = wide_word_bytes(shape) / bytes, place = i % in_a_word;
    if (place == 0) {
        at->word = at->ahead[0];
        TW_UNROLLED_FOR (w, WIDE_WORDS_AHEAD - 1)
            at->ahead[w] = at->ahead[w + 1];
        at->ahead[WIDE_WORDS_AHEAD - 1] =
            wide_load_word(at, shape, i / in_a_word + WIDE_WORDS_AHEAD);
    }
    const size_t below = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? in_a_word - 1 - place : place;
    size_t index = at->word >> 8 * bytes * below;
    if (below + 1 < in_a_word)
        index &= ((size_t)1 << 8 * bytes) - 1;
    TW_SETTLE(index); /* so that the address does the scaling */
    return index;
}

/* An x86 address scales the count by at most 8, and loses its place in an FMA if it has one. */
TW_INLINE bool wide_counts_values(wide_shape shape) {
    return shape.format != TW_FORMAT_dense && shape.vectors > 1;
}

TW_INLINE size_t wide_value_scale(wide_shape shape) {
    return (size_t)shape.rows * sizeof(real) / wide_index_bytes(shape);
}

TW_INLINE const char *wide_values(const wide_cursor *at, wide_shape shape) {
    return at->values + (wide_counts_values(shape) ? at->read * wide_value_scale(shape) : 0);
}

TW_INLINE vec wide_value(const wide_cursor *at, wide_shape shape, int r) {
    return vec_splat(((const real *)wide_values(at, shape))[r]);
}

/* Hardware prefetchers stop at each page, and fall behind a stream that comes from memory. The
 * dense format has loads to spare at every step. The others prefetch once a group, as much as the
 * group reads: even a branch round a prefetch would slow their steps by a twentieth. */
TW_INLINE void wide_prefetch_stream(const wide_cursor *at, wide_shape shape, size_t end) {
    const size_t scale = wide_value_scale(shape);
    const char *values = wide_values(at, shape) + WIDE_BYTES_AHEAD * scale;
    end = end < at->read + WIDE_BYTES_AHEAD ? end : at->read + WIDE_BYTES_AHEAD;
    for (size_t i = at->read; i < end; i += TW_CACHE_LINE, values += scale * TW_CACHE_LINE) {
        __builtin_prefetch(at->indices + i + WIDE_BYTES_AHEAD);
        TW_UNROLLED_FOR (line, (int)scale)
            __builtin_prefetch(values + line * TW_CACHE_LINE);
    }
}

TW_INLINE void wide_advance(wide_cursor *at, wide_shape shape) {
    at->read += wide_index_bytes(shape);
    TW_SETTLE(at->read);
    if (!wide_counts_values(shape)) {
        at->values += shape.rows * REAL_BYTES;
        TW_SETTLE(at->values);
    }
}

TW_INLINE const char *wide_row(wide_cursor *at, wide_shape shape, int r) {
    const int64_t unit = shape.format == TW_FORMAT_direct ? at->b_row : WIDE_INDEX_UNIT;
    const char *row = at->b + (int64_t)wide_index(at, shape, (size_t)r) * unit;
    if (shape.vectors > 1)
        TW_SETTLE(row);
    return row;
}

TW_INLINE void wide_fetch(wide_cursor *at, wide_shape shape, int r, vec of_b[MOST_VECTORS]) {
#ifdef TW_INT8_NAME
    /* Four rows of bytes, wherever they lie in the band, become four vectors of words. */
    if (shape.format == TW_FORMAT_gathered) {
        TW_UNROLLED_FOR (t, TW_DOT_TERMS)
            of_b[t] = vec_keep(
                vec_load(at->b + wide_index(at, shape, (size_t)r * TW_DOT_TERMS + (size_t)t) *
                                     VECTOR_BYTES));
        vec_interleave(of_b);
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
        const vec value = wide_is_load_bound(shape)
                              ? vec_splat_among((const real *)wide_values(at, shape), shape.rows, r)
                              : wide_value(at, shape, r);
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

/* Vector by vector, so that the accumulators need only three more registers. */
TW_INLINE void wide_shared_step(wide_cursor *at, wide_shape shape, wide_tile accumulators) {
    TW_UNROLLED_FOR (pair, shape.rows / 2) {
        const int r = 2 * pair;
        const vec first = wide_value(at, shape, r), second = wide_value(at, shape, r + 1);
        const char *row = wide_row(at, shape, r);
        TW_UNROLLED_FOR (v, shape.vectors) {
            vec of_b = vec_keep(vec_load(row + v * VECTOR_BYTES));
            accumulators[r][v] = multiply_add(first, of_b, accumulators[r][v]);
            accumulators[r + 1][v] = multiply_add(second, of_b, accumulators[r + 1][v]);
        }
    }
    wide_advance(at, shape);
}

TW_INLINE int64_t wide_mapped(const wide_strip *s, int64_t row) {
    return s->row_map ? s->row_map[row] : row;
}

TW_INLINE void wide_finish_row(const wide_strip *s, int64_t row, int vectors, const vec *sums) {
    row = wide_mapped(s, row);
    char *to = s->to + row * s->to_row;
    if (!s->has_epilogue) {
        for (int v = 0; v < vectors; v++)
            vec_store(to + v * VECTOR_BYTES, vec_keep(sums[v]));
        return;
    }
    const vec bias = bias_of_row(&s->epilogue, row);
    for (int v = 1; v < vectors; v++, to += VECTOR_BYTES)
        apply_epilogue(&s->epilogue, *sums++, bias, to, REAL_BYTES, LANES);
    apply_epilogue(&s->epilogue, *sums, bias, to, REAL_BYTES, s->last_lanes);
}

/* Stores a tile that has an epilogue, or spare rows. No store can change a copy of the strip. */
__attribute__((noinline)) static void wide_finish(const wide_strip *s, const uint16_t *rows,
                                                  int count, int vectors) {
    const wide_strip own = *s;
    for (int r = 0; r < count && rows[r] != TW_NO_ROW; r++)
        wide_finish_row(&own, rows[r], vectors, own.tile + (ptrdiff_t)r * vectors);
}

TW_INLINE void wide_store(char *first, int64_t to_row, const int64_t *row_map, wide_shape shape,
                          const uint16_t *rows, wide_tile accumulators) {
    TW_UNROLLED_FOR (r, shape.rows) {
        char *to = first + (row_map ? row_map[rows[r]] : rows[r]) * to_row;
        TW_SETTLE(to);
        TW_UNROLLED_FOR (v, shape.vectors)
            vec_store(to + v * VECTOR_BYTES, accumulators[r][v]);
    }
}

/* The end of a group that is not simply stored. */
TW_INLINE void wide_end(const wide_strip *s, wide_shape shape, const uint16_t *rows,
                        wide_tile accumulators) {
#ifdef TW_INT8_NAME
    TW_UNROLLED_FOR (r, shape.rows)
        if (s->rescale.rows && rows[r] != TW_NO_ROW)
            rescale_row(&s->rescale, wide_mapped(s, rows[r]), shape.vectors, accumulators[r]);
#endif
#ifdef VECTOR_HAS_STREAM
    if (s->bypass && rows[shape.rows - 1] != TW_NO_ROW) {
        TW_UNROLLED_FOR (r, shape.rows) {
            char *to = s->to + wide_mapped(s, rows[r]) * s->to_row;
            TW_UNROLLED_FOR (v, shape.vectors)
                vec_stream(to + v * VECTOR_BYTES, accumulators[r][v]);
        }
        return;
    }
#endif
    if (shape.vectors == 1) { /* too little to be worth a call */
        const wide_strip own = *s;
        TW_UNROLLED_FOR (r, shape.rows)
            if (r == 0 || rows[r] != TW_NO_ROW)
                wide_finish_row(&own, rows[r], 1, accumulators[r]);
        return;
    }
    if (!s->has_epilogue && rows[shape.rows - 1] != TW_NO_ROW) {
        wide_store(s->to, s->to_row, s->row_map, shape, rows, accumulators);
        return;
    }
    vec *const tile = s->tile;
    TW_UNROLLED_FOR (r, shape.rows)
        TW_UNROLLED_FOR (v, shape.vectors)
            tile[r * shape.vectors + v] = accumulators[r][v];
    wide_finish(s, rows, shape.rows, shape.vectors);
}

TW_INLINE void wide_steps(wide_cursor *at, wide_shape shape, size_t steps, size_t shared,
                          bool prefetch, wide_tile accumulators) {
    const size_t end = at->read + steps * wide_index_bytes(shape);
    if (wide_is_load_bound(shape) && at->prefetch)
        wide_prefetch_stream(at, shape, end);
    if (shape.format == TW_FORMAT_paired)
        for (const size_t own = at->read + shared * wide_index_bytes(shape);
             TW_HOT(at->read < own);)
            wide_shared_step(at, shape, accumulators);
    while (shape.format == TW_FORMAT_dense && at->prefetch && TW_HOT(at->read < end)) {
        __builtin_prefetch(at->values + 2 * WIDE_BYTES_AHEAD);
        wide_step(at, shape, accumulators);
    }
    while (shape.format == TW_FORMAT_direct && prefetch && at->read < end) {
        prefetch_row(at->b + (int64_t)wide_load_word(at, shape, TW_STEPS_AHEAD) * at->b_row,
                     shape.vectors);
        wide_step(at, shape, accumulators);
    }
    while (TW_HOT(at->read < end)) {
        if (shape.format == TW_FORMAT_direct && is_worth_peeking(shape.vectors))
            peek_row(at->b + (int64_t)wide_load_word(at, shape, TW_STEPS_AHEAD) * at->b_row,
                     shape.vectors);
        wide_step(at, shape, accumulators);
    }
}

TW_INLINE void wide_groups(const wide_strip *s, wide_shape shape) {
    const int groups_ahead = (WIDE_ROWS_AHEAD + shape.rows - 1) / shape.rows;
    const wide_strip own = *s;
    const int64_t groups = own.stream.groups;
    /* So many of the first groups prefetch C, so many prefetch accumulators, and so many are stored
     * as they are. Accumulators are worth it where a prefetch serves two loads. */
    const int64_t leading = groups - 1 - groups_ahead;
    const int64_t prefetching = own.prefetch && !own.bypass ? leading : 0;
    const int64_t reloading = own.from && VECTOR_BYTES < TW_CACHE_LINE ? leading : 0;
    const int64_t bare = own.has_epilogue || own.bypass || own.row_map || own.rescale.rows
                             ? 0
                             : groups - (shape.rows > 1);
    wide_cursor at = {own.b,
                      own.stream.indices,
                      own.stream.values,
                      .b_row = own.b_row,
                      .last_lanes = own.last_lanes,
                      .prefetch = own.prefetch_stream};
    TW_UNROLLED_FOR (i, WIDE_WORDS_AHEAD * wide_is_load_bound(shape))
        at.ahead[i] = wide_load_word(&at, shape, (size_t)i);
    const uint16_t *rows = own.stream.rows;
    for (int64_t group = 0; group < groups; group++, rows += shape.rows) {
        if (group < reloading) {
            TW_UNROLLED_FOR (r, shape.rows)
                prefetch_row(own.from + rows[groups_ahead * shape.rows + r] * own.from_row,
                             shape.vectors);
        }
        if (group < prefetching) {
            TW_UNROLLED_FOR (r, shape.rows)
                prefetch_result(own.to + wide_mapped(s, rows[groups_ahead * shape.rows + r]) *
                                             own.to_row,
                                shape.vectors);
        }
        wide_tile accumulators;
        wide_start(own.from, own.from_row, shape, rows, accumulators);
        wide_steps(&at, shape, own.stream.steps[group],
                   own.stream.shared ? own.stream.shared[group] : 0, own.prefetch, accumulators);
        if (shape.rows == 1 || shape.vectors == 1 ? group < bare : TW_HOT(group < bare))
            wide_store(own.to, own.to_row, NULL, shape, rows, accumulators);
        else
            wide_end(s, shape, rows, accumulators);
    }
}

static bool wide_has_whole_lines(const tw_spmm_args *args) {
    const int64_t lengths = args->to_row | (args->b.strip | args->b.columns) * REAL_BYTES;
    return ((uintptr_t)args->to | (uintptr_t)lengths) % TW_CACHE_LINE == 0;
}

typedef void wide_body(const wide_strip *s);

/* Runs each strip on the body of its width: bodies[ragged][vectors - 1]. Kernels that only read a
 * packed B have no ragged bodies. */
static void wide_sweep(const tw_spmm_args *args, wide_body *const bodies[2][MOST_VECTORS]) {
    const tw_b_panel *b = &args->b;
    vec tile[VECTOR_REGISTERS];
    wide_strip s = {.tile = tile,
                    .stream = args->stream,
                    .b_row = b->row_stride,
                    .from_row = args->from_row,
                    .to_row = args->to_row,
                    .row_map = args->row_map,
                    .prefetch = args->prefetch,
                    .prefetch_stream = args->prefetch_stream,
                    .bypass = args->bypass && !args->epilogue && wide_has_whole_lines(args),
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
        bodies[s.last_lanes < LANES && bodies[1][0]][(width - 1) / LANES](&s);
    }
#ifdef VECTOR_HAS_STREAM
    if (s.bypass)
        vec_end_streams();
#endif
}

/* Defines sweep_NAME, with `rows` x `most` accumulators. */
#define WIDE_BODY(vectors, name, format, rows, most, ragged)                                       \
    static void name##_##vectors(const wide_strip *s) {                                            \
        if ((vectors) <= (most))                                                                   \
            wide_groups(s, (wide_shape){TW_FORMAT_##format, rows, vectors, ragged});               \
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
