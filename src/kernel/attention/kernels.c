/* See attention.h. */
#include "kernel/attention/attention.h"
#include "kernel/attention/softmax.h"
#include "kernel/dense/tiles.h"

TW_INLINE vec where_seen(vec score, vec_bits seen) {
    return (vec)(((vec_bits)score & seen) | ((vec_bits)vec_splat((real)-INFINITY) & ~seen));
}

_Static_assert(TILE_MOST_VECTORS *LANES <= 64, "a tile's lanes are the bits of a uint64_t");

static void begin_tile(const tw_query_tile *tile, double scale) {
    vec *queries = (vec *)tile->queries;
    for (int64_t i = 0; i < tile->depth * tile->vectors; i++)
        queries[i] *= vec_splat((real)scale);
    memset(tile->sums, 0, (size_t)(tile->value_depth * tile->vectors) * VECTOR_BYTES);
    for (int v = 0; v < tile->vectors; v++) {
        ((vec *)tile->greatest)[v] = vec_splat((real)-INFINITY);
        ((vec *)tile->total)[v] = vec_zero();
    }
}

/* Turns one vector's column of scores into weights, and gives the factor for the older sums. */
TW_INLINE vec weigh_scores(const tw_query_tile *tile, const tw_key_chunk *chunk, int vectors,
                           int v) {
    vec *scores = (vec *)tile->scores + v;
    const int64_t count = chunk->count;
    const vec before = ((vec *)tile->greatest)[v];
    const vec_bits bits = ((vec_bits){0} + 1) << lane_numbers();
    for (int64_t key = 0; chunk->lanes && key < count; key++) {
        const uint32_t lanes = (uint32_t)(chunk->lanes[key] >> v * LANES);
        scores[key * vectors] = where_seen(scores[key * vectors], (vec_bits)((bits & lanes) != 0));
    }
    vec greatest = before, other = before, total = vec_zero();
    for (int64_t key = 0; key < count; key += 2) {
        greatest = vec_max(scores[key * vectors], greatest);
        other = vec_max(scores[(key + (key + 1 < count)) * vectors], other);
    }
    greatest = vec_max(other, greatest);
    const vec negligible = negligible_below(greatest),
              factor = weight_of(before, greatest, negligible);
    for (int64_t key = 0; key < count; key++)
        total += scores[key * vectors] = weight_of(scores[key * vectors], greatest, negligible);
    ((vec *)tile->greatest)[v] = greatest;
    ((vec *)tile->total)[v] = vec_fma(((vec *)tile->total)[v], factor, total);
    return factor;
}

TW_INLINE void update_in(const tw_query_tile *tile, const tw_key_chunk *chunk, int vectors) {
    vec factors[TILE_MOST_VECTORS];
    dot_rows(chunk->keys, chunk->count, tile->depth, tile->queries, vectors, false, tile->scores);
    for (int v = 0; v < vectors; v++)
        factors[v] = weigh_scores(tile, chunk, vectors, v);
    add_outer(chunk->values, chunk->count, tile->value_depth, tile->scores, vectors, factors,
              tile->sums);
}

static void update_tile(const tw_query_tile *tile, const tw_key_chunk *chunk) {
    if (tile->vectors == 1)
        update_in(tile, chunk, 1);
    else if (tile->vectors == TILE_MOST_VECTORS)
        update_in(tile, chunk, TILE_MOST_VECTORS);
    else
        update_in(tile, chunk, 2);
}

static void end_tile(const tw_query_tile *tile) {
    for (int v = 0; v < tile->vectors; v++) {
        const vec share = share_of(((vec *)tile->total)[v]);
        for (int64_t d = 0; d < tile->value_depth; d++)
            ((vec *)tile->sums)[d * tile->vectors + v] *= share;
    }
}

TW_INLINE vec scaled_scores(const real *x, int64_t left, vec scale) {
    const vec scores = vec_load_up_to(x, left);
    vec_bits seen = (vec_bits)(scores != vec_splat((real)-INFINITY));
    if (left < LANES)
        seen &= (vec_bits)(lane_numbers() < (uint32_t)left);
    return where_seen(scores * scale, seen);
}

/* exp((score - greatest) * stretch) */
TW_INLINE vec stretched_weight(vec score, vec greatest, vec stretch) {
    const vec lead =
        (vec)((vec_bits)((score - greatest) * stretch) & (vec_bits)(score != greatest));
    return weight_of(where_seen(lead, (vec_bits)(score != vec_splat((real)-INFINITY))), vec_zero(),
                     vec_splat(EXP_LEAST));
}

/* What a scale has beyond 1 is applied after the greatest score is taken off, so none overflows. */
static void softmax(const void *scores, int64_t count, double by, void *result) {
    const real *x = scores;
    real *to = result;
    const double beyond = fabs(by) > 1 ? fabs(by) : 1;
    const vec scale = vec_splat((real)(by / beyond)), stretch = vec_splat((real)beyond);
    vec greatest = vec_splat((real)-INFINITY), total = vec_zero();
    for (int64_t i = 0; i < count; i += LANES)
        greatest = vec_max(scaled_scores(x + i, count - i, scale), greatest);
    greatest = across_lanes(greatest, true);
    vec last = vec_zero();
    for (int64_t i = 0; i < count; i += LANES) {
        total += last = stretched_weight(scaled_scores(x + i, count - i, scale), greatest, stretch);
        if (count - i > LANES)
            vec_store(to + i, last);
    }
    const vec share = share_of(across_lanes(total, false));
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_up_to(to + i, count - i, (count - i > LANES ? vec_load(to + i) : last) * share);
}

/* scale * p * (g - p . g) */
static void softmax_gradient(const void *weights, const void *gradient, int64_t count, double scale,
                             void *to) {
    const real *p = weights, *g = gradient;
    vec mean = vec_zero();
    for (int64_t i = 0; i < count; i += LANES)
        mean = vec_fma(vec_load_up_to(p + i, count - i), vec_load_up_to(g + i, count - i), mean);
    mean = across_lanes(mean, false);
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_up_to((real *)to + i, count - i,
                        vec_splat((real)scale) * vec_load_up_to(p + i, count - i) *
                            (vec_load_up_to(g + i, count - i) - mean));
}

const tw_attention_kernel TW_SYMBOL(tw_attention) = {
    TILE_MOST_VECTORS, begin_tile, update_tile, end_tile, softmax, softmax_gradient};
