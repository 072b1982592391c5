/* Sampled products: for each place in a stream, the dot product of a row of X and a row of B.
 *
 * The direct family keeps X's row in registers, and leaves a vector for each entry. Those are
 * summed LANES at a time, by a transposition. The dense family turns a group's rows of X, so that a
 * step's results lie side by side and need no sum across a vector. */
#ifndef TW_KERNEL_BODY_SAMPLE_H
#define TW_KERNEL_BODY_SAMPLE_H

#include "kernel/body/tiles.h"
#include "kernel/body/wide.h"

enum { SAMPLE_WAITING = 64, SAMPLE_TALL_VECTORS = 8 };

/* Returns where the next results go. It writes whole vectors. */
static char *sum_across(const vec *waiting, int64_t count, bool add, char *to) {
    for (int64_t first = 0; first < count; first += LANES) {
        const char *rows[LANES];
        vec turned[LANES];
        TW_UNROLLED_FOR (l, LANES)
            rows[l] = (const char *)&waiting[first + l];
        vec_load_transposed(rows, 0, turned);
        TW_UNROLLED_FOR (level, __builtin_ctz(LANES))
            TW_UNROLLED_FOR (l, LANES >> (level + 1))
                turned[l] += turned[l + (LANES >> (level + 1))];
        char *at = to + first * REAL_BYTES;
        if (add)
            turned[0] += vec_load(at);
        vec_store(at, turned[0]);
    }
    return to + count * REAL_BYTES;
}

TW_INLINE vec sample_vector(const char *row, wide_shape shape, int v, int last_lanes) {
    row += v * VECTOR_BYTES;
    return shape.ragged && v == shape.vectors - 1 ? vec_load_part(row, last_lanes) : vec_load(row);
}

/* The wide strip's `from` is X, and `finished` tells that an earlier strip has written results. */
TW_INLINE void sample_groups(const wide_strip *s, const tw_stream *stream, wide_shape shape) {
    vec waiting[SAMPLE_WAITING], *next = waiting;
    const uint32_t *index = stream->indices;
    const char *const b = s->b;
    const int64_t b_row = s->b_row;
    const int last_lanes = s->last_lanes;
    const bool prefetch = s->prefetch;
    char *to = s->to;
    for (int64_t group = 0; group < stream->groups; group++) {
        const char *row = s->from + wide_mapped(s, stream->rows[group]) * s->from_row;
        vec x[WIDE_MOST_VECTORS];
        TW_UNROLLED_FOR (v, shape.vectors)
            x[v] = sample_vector(row, shape, v, last_lanes);
        for (const uint32_t *end = index + stream->steps[group]; index < end; index++) {
            if (prefetch)
                wide_prefetch(b + index[TW_STEPS_AHEAD] * b_row, shape.vectors);
            row = b + *index * b_row;
            TW_SETTLE(row);
            vec sums[2];
            TW_UNROLLED_FOR (v, shape.vectors) {
                const vec of_b = sample_vector(row, shape, v, last_lanes);
                const int chain = shape.vectors > 3 ? v % 2 : 0;
                if (v == chain)
                    sums[chain] = x[v] * of_b;
                else
                    sums[chain] = vec_fma(x[v], of_b, sums[chain]);
            }
            if (shape.vectors > 3)
                sums[0] += sums[1];
            *next++ = sums[0];
            if (__builtin_expect(next == waiting + SAMPLE_WAITING, 0))
                to = sum_across(next = waiting, SAMPLE_WAITING, s->finished, to);
        }
    }
    const int64_t count = next - waiting;
    while ((next - waiting) % LANES)
        *next++ = vec_zero();
    sum_across(waiting, count, s->finished, to);
}

TW_INLINE void sample_tall_group(const tw_sweep *s, const tw_stream *group, int64_t strip,
                                 int vectors, char *to) {
    const int64_t first = strip * s->strip, depth = tw_min(s->strip, s->columns - first);
    vec turned[SAMPLE_TALL_VECTORS * LANES * 2];
    TW_UNROLLED_FOR (v, vectors) {
        const char *rows[LANES];
        for (int l = 0; l < LANES; l++) {
            const int64_t number =
                group->rows[group->rows[v * LANES + l] == TW_NO_ROW ? 0 : v * LANES + l];
            rows[l] = s->from + (s->row_map ? s->row_map[number] : number) * s->from_row;
        }
        for (int64_t d = 0; d < depth; d += LANES) {
            vec tile[LANES];
            vec_load_transposed(rows, (first + d) * REAL_BYTES, tile);
            TW_UNROLLED_FOR (l, LANES)
                turned[(d + l) * vectors + v] = tile[l];
        }
    }
    const uint16_t *indices = group->indices;
    const int64_t at_once = 8 * (int64_t)TILE_POINTERS(vectors);
    for (int64_t step = 0; step < *group->steps; step += at_once) {
        const char *rows[8 * TILE_MOST_ROWS];
        const int64_t count = tw_min(at_once, *group->steps - step);
        for (int64_t i = 0; i < count; i++)
            rows[i] = s->b + strip * s->b_strip + (size_t)indices[step + i] * WIDE_INDEX_UNIT;
        dot_rows(rows, count, depth, (const char *)turned, vectors, strip > 0,
                 to + step * vectors * VECTOR_BYTES);
    }
}

/* What a group writes past its end is written over by the next. */
TW_INLINE void sample_tall(const tw_sweep *s, int vectors) {
    char *to = s->to;
    for (tw_stream group = s->stream; group.groups > 0; group.groups--, group.steps++) {
        for (int64_t strip = 0; strip * s->strip < s->columns; strip++)
            sample_tall_group(s, &group, strip, vectors, to);
        to += (size_t)*group.steps * (size_t)vectors * VECTOR_BYTES;
        group.rows += (int64_t)vectors * LANES;
        group.indices = (const uint16_t *)group.indices + *group.steps;
    }
}

#endif
