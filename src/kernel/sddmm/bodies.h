/* The bodies of the SDDMM microkernels. Vectors run along the depth, so neither operand is
 * transposed. Sums across lanes are taken for a few neighbouring entries at once, which leaves a
 * piece of one row's results in a register, ready to store.
 *
 * A lane holds one element of the operands, or a pair if simd/bf16.h is included first. */
#ifndef TW_KERNEL_SDDMM_BODIES_H
#define TW_KERNEL_SDDMM_BODIES_H

#include "kernel/describe.h"
#include "simd/pieces.h"

#ifdef TW_SIMD_BF16_H
#define ELEMENT_BYTES 2
#define multiply_add vec_dot_pairs
#define load_elements vec_load_bf16_part
#else
#define ELEMENT_BYTES REAL_BYTES
#define multiply_add vec_fma
#define load_elements vec_load_part
#endif
enum { VECTOR_ELEMENTS = VECTOR_BYTES / ELEMENT_BYTES };

/* One strip of the depth. Those after the first add to its results. */
typedef struct {
    const char *x, *b;
    int64_t columns;
    bool add;
} strip;

static strip strip_at(const tw_sddmm_args *s, int64_t i) {
    return (strip){s->x + i * s->b.strip * ELEMENT_BYTES, s->b.data + i * s->b.strip_stride,
                   tw_min(s->b.strip, s->b.columns - i * s->b.strip), i > 0};
}

TW_INLINE const char *row_of_x(const tw_sddmm_args *s, const char *x, int64_t number) {
    return x + (s->row_map ? s->row_map[number] : number) * s->x_row;
}

TW_INLINE void store_piece(char *to, piece results, bool add) {
    if (__builtin_expect(add, 0))
        results += piece_load(to);
    memcpy(to, &results, sizeof results);
}

TW_INLINE void store_result(char *to, real result, bool add) {
    if (__builtin_expect(add, 0))
        result += real_load(to);
    memcpy(to, &result, sizeof result);
}

/* ---- The direct format: a row of X stays in registers ---- */

enum { ROW_VECTORS = VECTOR_REGISTERS / 2 * ELEMENT_BYTES / REAL_BYTES };

/* With `ragged`, the last vector is partial, and may be at the edge of the caller's array. */
typedef struct {
    int vectors;
    bool ragged;
} row_shape;

TW_INLINE vec row_vector(const char *row, row_shape shape, int v, int last) {
    row += v * VECTOR_BYTES;
    return shape.ragged && v == shape.vectors - 1 ? load_elements(row, last) : vec_load(row);
}

/* In two chains: a core's scheduler holds too few instructions to overlap longer ones. */
TW_INLINE vec multiply_rows(const vec *x, const char *row, row_shape shape, int last) {
    TW_SETTLE(row);
    vec sums[2] = {vec_zero(), vec_zero()};
    TW_UNROLLED_FOR (v, shape.vectors)
        sums[v % 2] = multiply_add(x[v], row_vector(row, shape, v, last), sums[v % 2]);
    if (shape.vectors > 1)
        sums[0] += sums[1];
    return sums[0];
}

TW_INLINE void sample_strip(const tw_sddmm_args *given, strip at, row_shape shape) {
    const tw_sddmm_args s = *given;
    const int last = (int)(at.columns - (int64_t)(shape.vectors - 1) * VECTOR_ELEMENTS);
    const real scale = (real)s.scale;
    const uint32_t *index = s.stream.indices;
    char *to = s.results;
    for (int64_t group = 0; group < s.stream.groups; group++) {
        const char *row = row_of_x(&s, at.x, s.stream.rows[group]);
        vec x[MOST_VECTORS], sums[PIECE_LANES];
        TW_UNROLLED_FOR (v, shape.vectors)
            x[v] = row_vector(row, shape, v, last);
        if (s.starts)
            to = s.results + s.starts[group] * REAL_BYTES;
        const uint32_t *end = index + s.stream.steps[group];
        /* A piece of results is finished and stored behind the next one's FMAs. */
        const char *const first = to;
        vec held = vec_zero();
        for (; end - index >= PIECE_LANES; index += PIECE_LANES, to += PIECE_BYTES) {
            for (int i = 0; s.prefetch && i < PIECE_LANES; i++)
                prefetch_row(at.b + index[TW_STEPS_AHEAD + i] * s.b.row_stride, shape.vectors);
            TW_UNROLLED_FOR (i, PIECE_LANES)
                sums[i] = multiply_rows(x, at.b + index[i] * s.b.row_stride, shape, last);
            TW_IN_ORDER();
            if (to > first)
                store_piece(to - PIECE_BYTES, vec_add_pieces(held) * scale, at.add);
            held = vec_add_within_pieces(sums);
        }
        if (to > first)
            store_piece(to - PIECE_BYTES, vec_add_pieces(held) * scale, at.add);
        for (; index < end; index++, to += REAL_BYTES) {
            if (s.prefetch)
                prefetch_row(at.b + index[TW_STEPS_AHEAD] * s.b.row_stride, shape.vectors);
            const vec one = multiply_rows(x, at.b + *index * s.b.row_stride, shape, last);
            TW_UNROLLED_FOR (i, PIECE_LANES)
                sums[i] = one;
            store_result(to, vec_add_pieces(vec_add_within_pieces(sums))[0] * scale, at.add);
        }
    }
}

/* Where a masked load costs no more than a whole one, the ragged bodies serve for both. */
#define BODY(vectors, name, ragged)                                                                \
    static void name##_##vectors(const tw_sddmm_args *s, const strip *at) {                        \
        if ((vectors) <= ROW_VECTORS && ((ragged) || VECTOR_BYTES < 64))                           \
            sample_strip(s, *at, (row_shape){vectors, ragged});                                    \
    }
EACH_WIDTH(BODY, whole, false)
EACH_WIDTH(BODY, ragged, true)

static void sample_rows(const tw_sddmm_args *s) {
    static void (*const bodies[2][MOST_VECTORS])(const tw_sddmm_args *, const strip *) = {
        {EACH_WIDTH(BODY_UP_TO, whole, ROW_VECTORS)},
        {EACH_WIDTH(BODY_UP_TO, ragged, ROW_VECTORS)}};
    for (int64_t i = 0; i * s->b.strip < s->b.columns; i++) {
        const strip at = strip_at(s, i);
        bodies[VECTOR_BYTES == 64 || at.columns % VECTOR_ELEMENTS]
              [(at.columns - 1) / VECTOR_ELEMENTS](s, &at);
    }
}

/* ---- The dense format: a register tile of rows by steps ----
 *
 * A vector holds one piece of each of PIECES rows of X, and meets a broadcast piece of B's row. So
 * a block of four or eight rows fills the widest vectors. */

enum { TILE_STRIP_VECTORS = 8, MOST_TILE_VECTORS = VECTOR_REGISTERS / 8, MOST_TILE_STEPS = 8 };
#define TILE_STEPS(vectors) (MOST_TILE_STEPS >> (vectors) / MOST_TILE_VECTORS)

typedef struct {
    vec x[TILE_STRIP_VECTORS * PIECES * MOST_TILE_VECTORS];
    char *to[PIECES * MOST_TILE_VECTORS];
    const uint8_t *filled;
    int64_t first_place;
} row_group;

typedef vec tile[MOST_TILE_VECTORS][MOST_TILE_STEPS];

static piece piece_load_part(const char *p, int64_t bytes) {
    piece x = {0};
    memcpy(&x, p, (size_t)bytes);
    return x;
}

/* A row that does not exist repeats the first. */
TW_INLINE void interleave_rows(const tw_sddmm_args *s, strip at, const uint16_t *numbers,
                               int height, row_group *group) {
    for (int r = 0; r < height; r++) {
        const char *row = row_of_x(s, at.x, numbers[numbers[r] == TW_NO_ROW ? 0 : r]);
        piece *to = (piece *)group->x + r;
        int64_t left = at.columns * ELEMENT_BYTES;
#pragma GCC unroll 4
        for (; left >= PIECE_BYTES; left -= PIECE_BYTES, row += PIECE_BYTES, to += height)
            memcpy(to, row, PIECE_BYTES);
        if (left)
            memcpy(to, (piece[]){piece_load_part(row, left)}, PIECE_BYTES);
    }
}

/* A packed row's spare lanes are not zeros, so the last piece comes with a mask. */
TW_INLINE void tile_add(const vec *x, const char *const *b, int64_t at, const vec_bits *mask,
                        int vectors, tile sums) {
    vec of_x[MOST_TILE_VECTORS];
    TW_UNROLLED_FOR (v, vectors)
        of_x[v] = vec_keep(x[v]);
    TW_UNROLLED_FOR (step, TILE_STEPS(vectors)) {
        vec of_b = vec_splat_piece(b[step] + at);
        if (mask)
            of_b = (vec)((vec_bits)of_b & *mask);
        TW_UNROLLED_FOR (v, vectors)
            sums[v][step] = multiply_add(of_x[v], of_b, sums[v][step]);
    }
}

/* It may also answer false for padding in the bytes at either end. */
TW_INLINE bool are_filled(const uint8_t *filled, int64_t place, int64_t count) {
    unsigned all = UINT8_MAX;
    for (int64_t byte = place / 8; filled && byte <= (place + count - 1) / 8; byte++)
        all &= filled[byte];
    return all == UINT8_MAX;
}

/* For a tile with padding, or at a group's end. Padding goes to a sink, without a branch, and moves
 * its row's later results down. */
static void store_some(row_group *group, int height, int64_t first, int64_t count,
                       const real *results, int tile_steps, bool add) {
    real sink = 0;
    for (int r = 0; r < height; r++) {
        const real *row = results + r / PIECES * PIECES * tile_steps + r % PIECES * PIECE_LANES;
        char *to = group->to[r] + first * REAL_BYTES;
        uint64_t place = (uint64_t)(group->first_place + first * height + r);
        for (unsigned i = 0; i < count; i++, place += (unsigned)height) {
            const int kept = !group->filled || (group->filled[place / 8] >> place % 8 & 1);
            char *const choices[] = {(char *)&sink, to};
            store_result(choices[kept], row[i / PIECE_LANES * LANES + i % PIECE_LANES], add);
            to += kept * REAL_BYTES;
        }
        group->to[r] = to - (first + count) * REAL_BYTES;
    }
}

TW_INLINE void store_tile(row_group *group, int64_t first, int64_t left, tile sums, real scale,
                          bool add, int vectors) {
    const int height = vectors * PIECES, steps = TILE_STEPS(vectors), across = steps / PIECE_LANES;
    vec results[MOST_TILE_VECTORS * MOST_TILE_STEPS / PIECE_LANES];
    TW_UNROLLED_FOR (i, vectors * across)
        results[i] = vec_add_within_pieces(&sums[i / across][i % across * PIECE_LANES]) * scale;
    if (left < steps ||
        !are_filled(group->filled, group->first_place + first * height, (int64_t)steps * height)) {
        vec spilled[TW_COUNT_OF(results)];
        TW_UNROLLED_FOR (i, vectors * across)
            spilled[i] = results[i];
        store_some(group, height, first, tw_min(left, steps), (real *)spilled, steps, add);
        return;
    }
    TW_UNROLLED_FOR (r, height) {
        char *to = group->to[r] + first * REAL_BYTES;
        TW_UNROLLED_FOR (i, across)
            store_piece(to + i * PIECE_BYTES,
                        vec_piece(results[r / PIECES * across + i], r % PIECES), add);
    }
}

TW_INLINE void sample_tiles(row_group *group, strip at, const uint16_t *indices, int64_t steps,
                            real scale, int vectors) {
    static const int8_t ones[2 * PIECE_BYTES] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                 -1, -1, -1, -1, -1, -1, -1, -1};
    const int64_t rest = at.columns * ELEMENT_BYTES % PIECE_BYTES,
                  whole = at.columns * ELEMENT_BYTES - rest;
    const vec_bits mask = (vec_bits)vec_splat_piece(ones + PIECE_BYTES - rest);
    for (int64_t first = 0; first < steps; first += TILE_STEPS(vectors)) {
        const char *b[MOST_TILE_STEPS];
        tile sums;
        TW_UNROLLED_FOR (step, TILE_STEPS(vectors)) {
            b[step] = at.b + (size_t)indices[tw_min(first + step, steps - 1)] * WIDE_INDEX_UNIT;
            TW_UNROLLED_FOR (v, vectors)
                sums[v][step] = vec_zero();
        }
        const vec *x = group->x;
        for (int64_t byte = 0; TW_HOT(byte < whole); byte += PIECE_BYTES, x += vectors)
            tile_add(x, b, byte, NULL, vectors, sums);
        if (rest)
            tile_add(x, b, whole, &mask, vectors, sums);
        store_tile(group, first, steps - first, sums, scale, at.add, vectors);
    }
}

TW_INLINE void sample_groups(const tw_sddmm_args *s, int vectors) {
    const int height = vectors * PIECES;
    const uint16_t *numbers = s->stream.rows, *indices = s->stream.indices;
    row_group group;
    group.filled = s->filled;
    for (int64_t g = 0, place = 0; g < s->stream.groups; g++, numbers += height) {
        const int64_t steps = s->stream.steps[g];
        group.first_place = s->first_place + place;
        for (int64_t i = 0; i * s->b.strip < s->b.columns; i++) {
            for (int r = 0; r < height; r++)
                group.to[r] =
                    s->results +
                    (s->starts ? s->starts[g * height + r] : place + r * steps) * REAL_BYTES;
            const strip at = strip_at(s, i);
            interleave_rows(s, at, numbers, height, &group);
            sample_tiles(&group, at, indices, steps, (real)s->scale, vectors);
        }
        indices += steps;
        place += steps * height;
    }
}

/* DESCRIBE is KERNEL, or its like for other types. */
#define ROWS(DESCRIBE, name)                                                                       \
    DESCRIBE(name, direct, 1, .family = "direct", .unit = VECTOR_ELEMENTS, .units = ROW_VECTORS,   \
             .index_bytes = 4, .index_unit = WIDE_INDEX_UNIT, .sddmm = sample_rows)
#define TILES(DESCRIBE, name, vectors)                                                             \
    static void sample_##name(const tw_sddmm_args *s) {                                            \
        sample_groups(s, vectors);                                                                 \
    }                                                                                              \
    DESCRIBE(name, dense, (vectors)*PIECES, .family = "dense", .unit = VECTOR_ELEMENTS,            \
             .units = TILE_STRIP_VECTORS, .index_bytes = 2, .index_unit = WIDE_INDEX_UNIT,         \
             .sddmm = sample_##name)

#endif
