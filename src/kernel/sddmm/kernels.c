/* The SDDMM microkernels of one instruction set and type.
 *
 * On the direct format X's row stays in registers, and each entry leaves a vector of partial sums.
 * Those are added LANES at a time, through a transposition. On the dense format a group's rows of X
 * are transposed, so that a step's results lie side by side and need no horizontal sum. */
#include "kernel/dense/tiles.h"
#include "kernel/describe.h"

enum { SAMPLE_WAITING = 64, SAMPLE_TALL_VECTORS = 8 };

/* Returns where the next results go. It writes whole vectors. */
static char *sum_across(const vec *waiting, int64_t count, bool add, char *to) {
    for (int64_t first = 0; first < count; first += LANES) {
        const char *rows[LANES];
        vec transposed[LANES];
        TW_UNROLLED_FOR (l, LANES)
            rows[l] = (const char *)&waiting[first + l];
        vec_load_transposed(rows, 0, transposed);
        TW_UNROLLED_FOR (level, __builtin_ctz(LANES))
            TW_UNROLLED_FOR (l, LANES >> (level + 1))
                transposed[l] += transposed[l + (LANES >> (level + 1))];
        char *at = to + first * REAL_BYTES;
        if (add)
            transposed[0] += vec_load(at);
        vec_store(at, transposed[0]);
    }
    return to + count * REAL_BYTES;
}

/* With `ragged`, the last vector is partial, and may be at the edge of the caller's array. */
typedef struct {
    int vectors;
    bool ragged;
} row_shape;

TW_INLINE vec sample_vector(const char *row, row_shape shape, int v, int last_lanes) {
    row += v * VECTOR_BYTES;
    return shape.ragged && v == shape.vectors - 1 ? vec_load_part(row, last_lanes) : vec_load(row);
}

/* Strips after the first add to its results. */
TW_INLINE void sample_strip(const tw_sddmm_args *s, int64_t strip, int last_lanes,
                            row_shape shape) {
    const tw_stream *stream = &s->stream;
    vec waiting[SAMPLE_WAITING], *next = waiting;
    const uint32_t *index = stream->indices;
    const char *const b = s->b.data + strip * s->b.strip_stride;
    const char *const x_strip = s->x + strip * s->b.strip * REAL_BYTES;
    const int64_t b_row = s->b.row_stride;
    const bool prefetch = s->prefetch;
    char *to = s->results;
    for (int64_t group = 0; group < stream->groups; group++) {
        const int64_t number = stream->rows[group];
        const char *row = x_strip + (s->row_map ? s->row_map[number] : number) * s->x_row;
        vec x[MOST_VECTORS];
        TW_UNROLLED_FOR (v, shape.vectors)
            x[v] = sample_vector(row, shape, v, last_lanes);
        for (const uint32_t *end = index + stream->steps[group]; index < end; index++) {
            if (prefetch)
                prefetch_row(b + index[TW_STEPS_AHEAD] * b_row, shape.vectors);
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
                to = sum_across(next = waiting, SAMPLE_WAITING, strip > 0, to);
        }
    }
    const int64_t count = next - waiting;
    while ((next - waiting) % LANES)
        *next++ = vec_zero();
    sum_across(waiting, count, strip > 0, to);
}

TW_INLINE void sample_tall_group(const tw_sddmm_args *s, const tw_stream *group, int64_t strip,
                                 int vectors, char *to) {
    const int64_t first = strip * s->b.strip, depth = tw_min(s->b.strip, s->b.columns - first);
    vec transposed[SAMPLE_TALL_VECTORS * LANES * 2];
    TW_UNROLLED_FOR (v, vectors) {
        const char *rows[LANES];
        for (int l = 0; l < LANES; l++) {
            const int64_t number =
                group->rows[group->rows[v * LANES + l] == TW_NO_ROW ? 0 : v * LANES + l];
            rows[l] = s->x + (s->row_map ? s->row_map[number] : number) * s->x_row;
        }
        for (int64_t d = 0; d < depth; d += LANES) {
            vec tile[LANES];
            vec_load_transposed(rows, (first + d) * REAL_BYTES, tile);
            TW_UNROLLED_FOR (l, LANES)
                transposed[(d + l) * vectors + v] = tile[l];
        }
    }
    const uint16_t *indices = group->indices;
    const int64_t at_once = 8 * (int64_t)TILE_POINTERS(vectors);
    for (int64_t step = 0; step < *group->steps; step += at_once) {
        const char *rows[8 * TILE_MOST_ROWS];
        const int64_t count = tw_min(at_once, *group->steps - step);
        for (int64_t i = 0; i < count; i++)
            rows[i] =
                s->b.data + strip * s->b.strip_stride + (size_t)indices[step + i] * WIDE_INDEX_UNIT;
        dot_rows(rows, count, depth, (const char *)transposed, vectors, strip > 0,
                 to + step * vectors * VECTOR_BYTES);
    }
}

/* What a group writes past its end is written over by the next. */
TW_INLINE void sample_tall(const tw_sddmm_args *s, int vectors) {
    char *to = s->results;
    for (tw_stream group = s->stream; group.groups > 0; group.groups--, group.steps++) {
        for (int64_t strip = 0; strip * s->b.strip < s->b.columns; strip++)
            sample_tall_group(s, &group, strip, vectors, to);
        to += (size_t)*group.steps * (size_t)vectors * VECTOR_BYTES;
        group.rows += (int64_t)vectors * LANES;
        group.indices = (const uint16_t *)group.indices + *group.steps;
    }
}

#define BODY(vectors, name, ragged)                                                                \
    static void name##_##vectors(const tw_sddmm_args *s, int64_t strip, int last_lanes) {          \
        if ((vectors) <= VECTOR_REGISTERS / 2)                                                     \
            sample_strip(s, strip, last_lanes, (row_shape){vectors, ragged});                      \
    }
EACH_WIDTH(BODY, whole, false)
EACH_WIDTH(BODY, ragged, true)

static void sample_rows(const tw_sddmm_args *s) {
    static void (*const bodies[2][MOST_VECTORS])(const tw_sddmm_args *, int64_t, int) = {
        {EACH_WIDTH(BODY_UP_TO, whole, VECTOR_REGISTERS / 2)},
        {EACH_WIDTH(BODY_UP_TO, ragged, VECTOR_REGISTERS / 2)}};
    for (int64_t strip = 0; strip * s->b.strip < s->b.columns; strip++) {
        const int64_t last = tw_min(s->b.strip, s->b.columns - strip * s->b.strip) - 1;
        bodies[last % LANES < LANES - 1][last / LANES](s, strip, (int)(last % LANES + 1));
    }
}
KERNEL(direct_1, direct, 1, .family = "direct", .unit = LANES, .units = VECTOR_REGISTERS / 2,
       .index_bytes = 4, .index_unit = WIDE_INDEX_UNIT, .sddmm = sample_rows);

#define TALL(name, vectors)                                                                        \
    static void sample_##name(const tw_sddmm_args *s) {                                            \
        sample_tall(s, vectors);                                                                   \
    }                                                                                              \
    KERNEL(name, dense, (vectors)*LANES, .family = "dense", .unit = LANES,                         \
           .units = SAMPLE_TALL_VECTORS, .index_bytes = 2, .index_unit = WIDE_INDEX_UNIT,          \
           .sddmm = sample_##name)
TALL(tall_1, 1);
TALL(tall_2, 2);

const tw_kernel *const TW_SYMBOL(tw_sddmm)[] = {&direct_1, &tall_1, &tall_2, NULL};
