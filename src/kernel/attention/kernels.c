/* See attention.h. */
#include "base/sizes.h"
#include "kernel/attention/attention.h"
#include "kernel/attention/softmax.h"
#include "kernel/dense/tiles.h"

_Static_assert(TILE_MOST_VECTORS *LANES <= 64, "a tile's lanes are the bits of a uint64_t");

typedef const tw_attention_tile tile;
typedef const tw_attention_chunk chunk;

TW_INLINE vec minus_infinity(void) {
    return vec_splat((real)-INFINITY);
}

TW_INLINE vec where_seen(vec score, vec_bits seen) {
    return (vec)(((vec_bits)score & seen) | ((vec_bits)minus_infinity() & ~seen));
}

/* 0 for a hidden score, whatever x holds. */
TW_INLINE vec if_seen(vec x, vec score) {
    return (vec)((vec_bits)x & (vec_bits)(score != minus_infinity()));
}

TW_INLINE vec lifted_weight(vec score, vec greatest, int lift) {
    const vec negligible =
        vec_max(vec_splat(TW_BY_TYPE(-FLT_MAX, -DBL_MAX)), greatest + vec_exp_least(lift));
    return (vec)((vec_bits)vec_exp_lifted(vec_gap(score, greatest), lift) &
                 ~(vec_bits)(score < negligible));
}

/* What older sums are multiplied by when the maximum grows. */
TW_INLINE vec rescaling(vec before, vec greatest) {
    return vec_unlift(lifted_weight(before, greatest, EXP_LIFT));
}

TW_INLINE vec *statistic(tile *t, int which) {
    return (vec *)t->statistics + (int64_t)which * t->vectors;
}

/* A chunk's share of the scores, or of the products. */
TW_INLINE vec *of_chunk(tile *t, chunk *c, char *all) {
    return (vec *)all + c->before * t->vectors;
}

/* Calls `body` with a number of vectors as a constant. */
#define WITH_VECTORS(number, body)                                                                 \
    TW_UNROLLED_FOR (less, TILE_MOST_VECTORS) {                                                    \
        const int vectors = less + 1;                                                              \
        if ((number) == vectors)                                                                   \
            (body);                                                                                \
    }

/* The products of a chunk's rows with the lanes' operand, on one side: Q K^T, or G V^T. */
static void multiply(tile *t, chunk *c, int side, char *to) {
    const int64_t depth = side ? t->value_depth : t->depth;
    WITH_VECTORS(t->vectors, dot_rows(c->rows[side], c->apart[side], c->count, depth,
                                      t->operands[side], vectors, (char *)of_chunk(t, c, to)))
}

/* sums = sums * factors + rows^T weights */
static void accumulate(tile *t, chunk *c, int side, const char *weights, const vec *factors,
                       char *sums) {
    const int64_t depth = side ? t->value_depth : t->depth;
    TW_UNROLLED_FOR (contiguous, 2)
        if (contiguous == (c->apart[side] == REAL_BYTES))
            WITH_VECTORS(t->vectors, add_outer(c->rows[side], c->apart[side], contiguous, c->count,
                                               depth, weights, vectors, factors, sums))
}

/* Scaled, biased and masked. */
static void make_scores(tile *t, chunk *c, double scale) {
    vec *scores = of_chunk(t, c, t->scores);
    const int64_t count = c->count, vectors = t->vectors;
    const vec_bits bits = ((vec_bits){0} + 1) << lane_numbers();
    multiply(t, c, 0, t->scores);
    for (int64_t i = 0; scale != 1 && i < count * vectors; i++)
        scores[i] *= vec_splat((real)scale);
    for (int64_t i = 0; c->bias && i < count * vectors; i++)
        scores[i] += ((const vec *)c->bias)[i];
    for (int64_t row = 0; c->lanes && row < count; row++) {
        uint64_t lanes = c->lanes[row];
        for (int v = 0; v < vectors; v++, scores++, lanes >>= LANES)
            *scores = where_seen(*scores, (vec_bits)((bits & (uint32_t)lanes) != 0));
    }
}

/* Raises one vector's running maximum over a chunk, and gives the factor for the older sums. */
TW_INLINE vec raise_greatest(tile *t, chunk *c, int v) {
    const int64_t count = c->count;
    const vec *scores = of_chunk(t, c, t->scores) + v, before = statistic(t, TW_GREATEST)[v];
    vec greatest = before, other = before;
    for (int64_t row = 0; row < count; row += 2) {
        greatest = vec_max(scores[row * t->vectors], greatest);
        other = vec_max(scores[(row + (row + 1 < count)) * t->vectors], other);
    }
    return rescaling(before, statistic(t, TW_GREATEST)[v] = vec_max(other, greatest));
}

static void clear_sums(tile *t, int64_t first_rows, int64_t second_rows) {
    memset(t->sums[0], 0, (size_t)(first_rows * t->vectors) * VECTOR_BYTES);
    memset(t->sums[1], 0, (size_t)(second_rows * t->vectors) * VECTOR_BYTES);
    for (int v = 0; v < t->vectors; v++) {
        statistic(t, TW_GREATEST)[v] = minus_infinity();
        statistic(t, TW_TOTAL)[v] = statistic(t, TW_EXPECTED)[v] = vec_zero();
    }
}

static void scale_vectors(char *x, int64_t count, double scale) {
    for (int64_t i = 0; i < count; i++)
        ((vec *)x)[i] *= vec_splat((real)scale);
}

/* ---- Forward --------------------------------------------------------------------------------- */

static void begin_forward(tile *t) {
    scale_vectors(t->operands[0], t->depth * t->vectors, t->scale);
    clear_sums(t, t->value_depth, 0);
}

static void update_forward(tile *t, chunk *c) {
    const int64_t vectors = t->vectors, end = c->count * vectors;
    const int lift = t->lifted * EXP_LIFT;
    vec factors[TILE_MOST_VECTORS], *scores = (vec *)t->scores;
    make_scores(t, c, 1);
    for (int v = 0; v < vectors; v++) {
        factors[v] = raise_greatest(t, c, v);
        const vec greatest = statistic(t, TW_GREATEST)[v];
        vec total = vec_zero();
        for (int64_t i = v; i < end; i += vectors)
            total += scores[i] = lifted_weight(scores[i], greatest, lift);
        statistic(t, TW_TOTAL)[v] = vec_fma(statistic(t, TW_TOTAL)[v], factors[v], total);
    }
    accumulate(t, c, 1, t->scores, factors, t->sums[0]);
}

static void end_forward(tile *t) {
    const int64_t vectors = t->vectors, end = t->value_depth * vectors;
    vec *sums = (vec *)t->sums[0];
    for (int v = 0; v < vectors; v++) {
        const vec share = share_of(statistic(t, TW_TOTAL)[v]);
        for (int64_t i = v; i < end; i += vectors)
            sums[i] *= share;
    }
}

/* ---- One query: its operand, sums and scores are each one padded row ------------------------- */

static int64_t vectors_in(int64_t length) {
    return (length + LANES - 1) / LANES;
}

static void begin_one(tile *t) {
    scale_vectors(t->operands[0], vectors_in(t->depth), t->scale);
    clear_sums(t, vectors_in(t->value_depth), 0);
}

/* Of LANES keys, whose partial dot products are transposed and added. Few keys are read at a time,
 * since prefetchers follow few streams. */
TW_INLINE vec score_keys(const vec *query, const char *const *keys, int64_t depth) {
    enum { AT_ONCE = LANES < 4 ? LANES : 4 };
    vec dots[LANES], x[LANES] = {0};
    const char *rows[LANES];
    const int64_t whole = depth / LANES, tail = depth % LANES;
    for (int first = 0; first < LANES; first += AT_ONCE) {
        vec some[AT_ONCE] = {0};
        for (int64_t v = 0; v < whole; v++)
            TW_UNROLLED_FOR (i, AT_ONCE)
                some[i] = vec_fma(vec_load(keys[first + i] + v * VECTOR_BYTES), query[v], some[i]);
        TW_UNROLLED_FOR (i, AT_ONCE) {
            const char *end = keys[first + i] + whole * VECTOR_BYTES;
            dots[first + i] =
                tail ? vec_fma(vec_load_part(end, (int)tail), query[whole], some[i]) : some[i];
        }
    }
    TW_UNROLLED_FOR (l, LANES)
        rows[l] = (const char *)&dots[l];
    vec_load_transposed(rows, 0, x);
    TW_UNROLLED_FOR (level, __builtin_ctz(LANES))
        TW_UNROLLED_FOR (i, LANES >> (level + 1))
            x[i] = x[2 * i] + x[2 * i + 1];
    return x[0];
}

/* For `vectors` vectors from element `first` on, the last of which has `tail` elements. */
TW_INLINE void add_values(tile *t, chunk *c, int64_t first, int vectors, int64_t tail, vec factor) {
    vec *to = (vec *)t->sums[0] + first / LANES, sums[8] = {0};
    for (int64_t key = 0; key < c->count; key++) {
        const real *value = (const real *)c->rows[1][key] + first;
        const vec weight = vec_splat(((const real *)t->scores)[key]);
        TW_UNROLLED_FOR (v, vectors)
            sums[v] =
                vec_fma(vec_load_up_to(value + (int64_t)v * LANES, v + 1 < vectors ? LANES : tail),
                        weight, sums[v]);
    }
    TW_UNROLLED_FOR (v, vectors)
        to[v] = vec_fma(to[v], factor, sums[v]);
}

static void update_one(tile *t, chunk *c) {
    const int64_t count = c->count, vectors = vectors_in(count);
    const int lift = t->lifted * EXP_LIFT;
    const vec before = *statistic(t, TW_GREATEST);
    vec *scores = (vec *)t->scores, greatest = before, total = vec_zero();
    for (int64_t v = 0, first = 0; v < vectors; v++, first += LANES) {
        const char *padded[LANES], *const *keys = c->rows[0] + first;
        for (int l = 0; first + LANES > count && l < LANES; l++)
            padded[l] = keys[first + l < count ? l : 0];
        vec x = score_keys((const vec *)t->operands[0], first + LANES > count ? padded : keys,
                           t->depth);
        x += c->bias ? ((const vec *)c->bias)[v] : vec_zero();
        scores[v] = where_seen(x, (vec_bits)(lane_numbers() < (uint32_t)(count - first)));
        greatest = vec_max(scores[v], greatest);
    }
    *statistic(t, TW_GREATEST) = greatest = across_lanes(greatest, true);
    for (int64_t v = 0; v < vectors; v++)
        total += scores[v] = lifted_weight(scores[v], greatest, lift);
    const vec factor = rescaling(before, greatest);
    *statistic(t, TW_TOTAL) = vec_fma(*statistic(t, TW_TOTAL), factor, total);
    int64_t d = 0;
    for (; t->value_depth - d >= INT64_C(8) * LANES; d += INT64_C(8) * LANES)
        add_values(t, c, d, 8, LANES, factor);
    const int64_t left = t->value_depth - d;
    TW_UNROLLED_FOR (whole, 8)
        if (vectors_in(left) == whole + 1)
            add_values(t, c, d, whole + 1, left - (int64_t)whole * LANES, factor);
}

static void end_one(tile *t) {
    const vec share = share_of(across_lanes(*statistic(t, TW_TOTAL), false));
    scale_vectors(t->sums[0], vectors_in(t->value_depth), share[0]);
}

/* ---- Backward -------------------------------------------------------------------------------- */

static void begin_scores(tile *t) {
    clear_sums(t, 0, 0);
}

/* Scaling after the product gives the scores the bits that they get at the keys. */
static void update_scores(tile *t, chunk *c) {
    make_scores(t, c, t->scale);
    multiply(t, c, 1, t->products);
    for (int v = 0; v < t->vectors; v++)
        raise_greatest(t, c, v);
}

/* Leaves the weights before their division, and -Inf for a hidden one. They are summed in runs. */
static void end_scores(tile *t) {
    const int64_t vectors = t->vectors, end = t->kept * vectors, run = 128 * vectors;
    vec *scores = (vec *)t->scores;
    const vec *products = (const vec *)t->products;
    for (int64_t first = 0; first < end; first += run) {
        for (int v = 0; v < vectors; v++) {
            const vec greatest = statistic(t, TW_GREATEST)[v];
            vec total = vec_zero(), expected = vec_zero();
            for (int64_t i = first + v; i < tw_min(first + run, end); i += vectors) {
                const vec weight = lifted_weight(scores[i], greatest, 0);
                total += weight;
                expected += if_seen(weight * products[i], scores[i]);
                scores[i] = where_seen(weight, (vec_bits)(scores[i] != minus_infinity()));
            }
            statistic(t, TW_TOTAL)[v] += total;
            statistic(t, TW_EXPECTED)[v] += expected;
        }
    }
    for (int v = 0; v < vectors; v++) {
        statistic(t, TW_TOTAL)[v] = share_of(statistic(t, TW_TOTAL)[v]);
        statistic(t, TW_EXPECTED)[v] *= statistic(t, TW_TOTAL)[v];
    }
}

/* Makes P in place of a score, and dS in place of dP. */
TW_INLINE void differentiate(vec *score, vec *product, vec weight, vec expected) {
    weight = if_seen(weight, *score);
    *product = if_seen(weight * (*product - expected), *score);
    *score = weight;
}

static void add_up(tile *t, chunk *c, int side, char *weights) {
    vec ones[TILE_MOST_VECTORS];
    TW_UNROLLED_FOR (v, TILE_MOST_VECTORS)
        ones[v] = vec_splat(1);
    accumulate(t, c, side, (char *)of_chunk(t, c, weights), ones, t->sums[side]);
}

static void begin_at_queries(tile *t) {
    memset(t->sums[0], 0, (size_t)(t->depth * t->vectors) * VECTOR_BYTES);
}

static void update_at_queries(tile *t, chunk *c) {
    const int64_t vectors = t->vectors, end = c->count * vectors;
    vec *scores = of_chunk(t, c, t->scores), *products = of_chunk(t, c, t->products);
    for (int v = 0; v < vectors; v++) {
        const vec share = statistic(t, TW_TOTAL)[v], expected = statistic(t, TW_EXPECTED)[v];
        for (int64_t i = v; i < end; i += vectors)
            differentiate(&scores[i], &products[i], scores[i] * share, expected);
    }
    add_up(t, c, 0, t->products);
}

static void scale_gradient(tile *t) {
    scale_vectors(t->sums[0], t->depth * t->vectors, t->scale);
}

/* For a strip of the depth: each key's sums += its weights, by lane, times the lanes' rows. */
TW_INLINE void add_to_strip(tile *t, chunk *c, int64_t lanes, const vec *weights, const vec *right,
                            int64_t pitch, int vectors, vec *sums) {
    const int height = TILE_POINTERS(vectors);
    for (int64_t first = 0; first < c->count; first += height) {
        const char *lefts[TILE_MOST_ROWS];
        vec *to[TILE_MOST_ROWS];
        tile_acc acc;
        TW_UNROLLED_FOR (r, height) {
            const int64_t row = first + r < c->count ? first + r : first;
            lefts[r] = (const char *)(weights + row * t->vectors);
            to[r] = sums + c->indices[row] * pitch;
            TW_UNROLLED_FOR (v, vectors)
                acc[r][v] = to[r][v];
        }
        for (int64_t lane = 0; TW_HOT(lane < lanes); lane++)
            tile_step(lefts, lane * REAL_BYTES, (const char *)(right + lane * pitch), height,
                      vectors, acc);
        TW_UNROLLED_FOR (r, height)
            TW_UNROLLED_FOR (v, vectors)
                to[r][v] = acc[r][v];
    }
}

static void to_keys(tile *t, chunk *c, int64_t lanes, char *const rows[2]) {
    for (int side = 0; side < 2; side++) {
        const vec *weights = of_chunk(t, c, side ? t->scores : t->products);
        const int64_t pitch = vectors_in(side ? t->value_depth : t->depth);
        for (int64_t v = 0; v < pitch; v += TILE_MOST_VECTORS)
            WITH_VECTORS(tw_min(pitch - v, TILE_MOST_VECTORS),
                         add_to_strip(t, c, lanes, weights, (const vec *)rows[side] + v, pitch,
                                      vectors, (vec *)t->at_keys[side] + v))
    }
}

static void begin_at_keys(tile *t) {
    clear_sums(t, t->depth, t->value_depth);
}

static void update_at_keys(tile *t, chunk *c) {
    const int vectors = t->vectors;
    vec *score = (vec *)t->scores, *product = (vec *)t->products;
    make_scores(t, c, t->scale);
    multiply(t, c, 1, t->products);
    for (int64_t row = 0; row < c->count; row++) {
        const real *of = (const real *)c->statistics + (int64_t)c->indices[row] * TW_STATISTICS;
        const vec greatest = vec_splat(of[TW_GREATEST]), share = vec_splat(of[TW_TOTAL]),
                  expected = vec_splat(of[TW_EXPECTED]);
        for (int v = 0; v < vectors; v++, score++, product++)
            differentiate(score, product, lifted_weight(*score, greatest, 0) * share, expected);
    }
    add_up(t, c, 0, t->products);
    add_up(t, c, 1, t->scores);
}

/* ---- The softmax of a row -------------------------------------------------------------------- */

TW_INLINE vec scaled_scores(const real *x, int64_t left, vec scale) {
    const vec scores = vec_load_up_to(x, left);
    vec_bits seen = (vec_bits)(scores != minus_infinity());
    if (left < LANES)
        seen &= (vec_bits)(lane_numbers() < (uint32_t)left);
    return where_seen(scores * scale, seen);
}

/* exp((score - greatest) * stretch), lifted */
TW_INLINE vec stretched_weight(vec score, vec greatest, vec stretch) {
    return vec_exp_or_zero(
        where_seen(vec_gap(score, greatest) * stretch, (vec_bits)(score != minus_infinity())));
}

/* What a scale has beyond 1 is applied after the greatest score is taken off, so none overflows. */
static void softmax(const void *scores, int64_t count, double by, void *result) {
    const real *x = scores;
    real *to = result;
    const double beyond = fabs(by) > 1 ? fabs(by) : 1;
    const vec scale = vec_splat((real)(by / beyond)), stretch = vec_splat((real)beyond);
    vec greatest = minus_infinity(), total = vec_zero();
    for (int64_t i = 0; i < count; i += LANES)
        greatest = vec_max(scaled_scores(x + i, count - i, scale), greatest);
    greatest = across_lanes(greatest, true);
    vec last = vec_zero();
    for (int64_t i = 0; i < count; i += LANES) {
        total += last = stretched_weight(scaled_scores(x + i, count - i, scale), greatest, stretch);
        if (count - i > LANES)
            vec_store(to + i, last);
    }
    const vec share = share_of(across_lanes(total, false) * vec_splat(1 / EXP_LIFTED_ONE));
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_up_to(to + i, count - i,
                        vec_unlift((count - i > LANES ? vec_load(to + i) : last) * share));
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
    TILE_MOST_VECTORS,
    {[TW_ATTEND] = {begin_forward, update_forward, end_forward},
     [TW_SCORE] = {begin_scores, update_scores, end_scores},
     [TW_AT_KEYS] = {begin_at_keys, update_at_keys, scale_gradient},
     [TW_AT_QUERIES] = {begin_at_queries, update_at_queries, scale_gradient},
     [TW_ONE_QUERY] = {begin_one, update_one, end_one}},
    to_keys,
    softmax,
    softmax_gradient};
