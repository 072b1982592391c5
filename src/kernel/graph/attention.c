/* Graph attention. A row meets its entries a chunk at a time, as a tile of block attention meets
 * its keys, but with a head to a lane: scores, softmax and weighted sum in one pass, with the sums
 * rescaled when a greater score turns up. The backward pass makes the weights again. */
#include "base/random.h"
#include "kernel/attention/softmax.h"
#include "kernel/graph/rows.h"

enum { CHUNK = 64, TOGETHER = 4 }; /* entries; pieces whose sums are in registers at once */

/* At most a vector of one head's part of a row. */
typedef struct {
    int64_t at;
    int32_t lanes, head;
} piece;

/* A row of sums, a vector for each piece. The last piece is repeated to fill its group. */
typedef struct {
    int64_t count;
    piece *pieces;
    vec *sums;
} row_sums;

typedef struct {
    tw_graph_attention_args a;
    int64_t span;                                  /* the vectors that hold a lane for each head */
    vec *scores, *weights, *gradients;             /* a span for each entry of the chunk */
    vec *greatest, *total, *share, *factor, *mean; /* a span each */
    row_sums keys, values, mix;
    int64_t first, count; /* the chunk */
} state;

static void *take(char *scratch, int64_t *bytes, int64_t vectors) {
    *bytes += vectors * VECTOR_BYTES;
    return scratch ? scratch + *bytes - vectors * VECTOR_BYTES : NULL;
}

static row_sums take_sums(char *scratch, int64_t *bytes, int64_t heads, int64_t depth) {
    const int64_t each = tw_ceil_div(depth, LANES), all = tw_round_up(heads * each, TOGETHER);
    row_sums r = {.count = heads * each};
    r.pieces = take(scratch, bytes, tw_ceil_div(all * (int64_t)sizeof(piece), VECTOR_BYTES));
    r.sums = take(scratch, bytes, all);
    for (int64_t i = 0; scratch && i < all; i++) {
        const int64_t real_one = tw_min(i, r.count - 1), head = real_one / each,
                      column = real_one % each * LANES;
        r.pieces[i] = (piece){(head * depth + column) * REAL_BYTES,
                              (int32_t)tw_min(LANES, depth - column), (int32_t)head};
    }
    return r;
}

/* Without scratch it only counts the bytes. */
static int64_t lay_out(const tw_graph_attention_args *a, state *s) {
    int64_t bytes = 0;
    *s = (state){.a = *a, .span = tw_ceil_div(a->heads, LANES)};
    vec **const spans[] = {&s->scores, &s->weights, &s->gradients, &s->greatest,
                           &s->total,  &s->share,   &s->factor,    &s->mean};
    for (int i = 0; i < TW_COUNT_OF(spans); i++)
        *spans[i] = take(a->scratch, &bytes, (i < 3 ? CHUNK : 1) * s->span);
    if (a->scratch) /* spare lanes take part in the arithmetic, and must not be slow numbers */
        memset(a->scratch, 0, (size_t)bytes);
    s->keys = a->scoring == TW_GAT ? take_sums(a->scratch, &bytes, 1, a->heads)
                                   : take_sums(a->scratch, &bytes, a->heads, a->depth);
    s->values = take_sums(a->scratch, &bytes, a->heads, a->value_depth);
    s->mix = take_sums(a->scratch, &bytes, a->heads, a->scoring == TW_GATV2 ? a->depth : 0);
    return bytes;
}

static int64_t scratch_bytes(const tw_graph_attention_args *a) {
    return lay_out(a, &(state){0});
}

/* Takes the chunk of `row` that begins at `first`. Even an empty row has one. */
TW_INLINE void set_chunk(state *s, int64_t row, int64_t first) {
    s->first = first;
    s->count = tw_min(CHUNK, s->a.edges.pointers[row + 1] - first);
}

TW_INLINE bool next_chunk(state *s, int64_t row) {
    set_chunk(s, row, s->first + s->count);
    return s->count > 0;
}

TW_INLINE bool is_first_chunk(const state *s, int64_t row) {
    return s->first == s->a.edges.pointers[row];
}

TW_INLINE int heads_in(const state *s, int64_t v) {
    return (int)tw_min(LANES, s->a.heads - v * LANES);
}

/* A masked load waits for the next cache line, even if it wants nothing there. */
TW_INLINE vec load_heads(const char *p, int heads) {
#ifdef VECTOR_HAS_QUARTERS
    if (heads == LANES / 4 || heads == LANES / 2)
        return vec_load_quarters(p, heads == LANES / 4 ? 1 : 2);
#endif
    return load_lanes(p, heads);
}

/* The hardware loses the stream of near rows among the far ones. */
TW_INLINE void prefetch_near(const state *s, int64_t row, tw_rows near, int64_t depth) {
    enum { ROWS_AHEAD = 2 };
    if (s->a.edges.prefetch && row + ROWS_AHEAD < s->a.edges.end)
        prefetch_bytes(tw_row(near, row + ROWS_AHEAD), s->a.heads * depth * REAL_BYTES);
}

TW_INLINE int64_t origin_of(const state *s, int64_t entry) {
    return s->a.origins ? s->a.origins[entry] : entry;
}

/* Each loop over a chunk asks for the rows that it will need, a row at a time: a burst would
 * overflow the core's queue of misses. */
TW_INLINE void prefetch_past(const tw_adjacency *edges, int64_t entry, tw_rows far, int64_t bytes) {
    if (edges->prefetch)
        prefetch_bytes(tw_row(far, node_ahead(edges, entry)), bytes);
}

TW_INLINE vec leaky(vec x, vec slope) {
    return choose((vec_bits)(x > vec_zero()), x, x * slope);
}

TW_INLINE vec leaky_slope(vec x, vec slope) {
    return choose((vec_bits)(x > vec_zero()), vec_splat(1), slope);
}

/* For each entry and head: near . far, or else mix . leaky(near + far). */
TW_INLINE void dots_of(const state *s, const char *near, tw_rows far, int64_t depth, bool mixed,
                       vec *to) {
    const vec slope = vec_splat((real)s->a.slope);
    const int32_t *nodes = s->a.edges.indices + s->first;
    const int64_t count = s->count, heads = s->a.heads, lanes = s->span * LANES;
    const char *mix = s->a.in.mix.data;
    for (int64_t i = 0; i < count; i += TOGETHER) {
        const char *rows[TOGETHER];
        TW_UNROLLED_FOR (r, TOGETHER)
            rows[r] = tw_row(far, nodes[tw_min(i + r, count - 1)]);
        for (int64_t r = i; r < tw_min(i + TOGETHER, count); r++)
            prefetch_past(&s->a.edges, s->first + r, far, heads * depth * REAL_BYTES);
        for (int64_t head = 0; head < heads; head++) {
            vec sums[TOGETHER] = {0};
            for (int64_t column = 0; column < depth; column += LANES) {
                const int64_t at = (head * depth + column) * REAL_BYTES;
                const int some = (int)tw_min(LANES, depth - column);
                const vec own = load_lanes(near + at, some);
                const vec by = mixed ? load_lanes(mix + at, some) : own;
                TW_UNROLLED_FOR (r, TOGETHER) {
                    const vec x = load_lanes(rows[r] + at, some);
                    sums[r] = vec_fma(by, mixed ? leaky(own + x, slope) : x, sums[r]);
                }
            }
            TW_UNROLLED_FOR (r, TOGETHER)
                ((real *)to)[(i + r) * lanes + head] = across_lanes(sums[r], false)[0];
        }
    }
}

static void dots(const state *s, const char *near, tw_rows far, int64_t depth, vec *to) {
    dots_of(s, near, far, depth, false, to);
}

/* The chunk's scores, before any last leaky ReLU. */
static void score(state *s, int64_t row) {
    const tw_graph_attention_args *a = &s->a;
    const char *query = tw_row(a->in.queries, row);
    const vec scale = vec_splat((real)a->scale);
    const int32_t *nodes = a->edges.indices + s->first;
    const int64_t count = s->count, span = s->span;
    if (a->scoring == TW_DOT)
        dots(s, query, a->in.keys, a->depth, s->scores);
    else if (a->scoring == TW_GATV2)
        dots_of(s, query, a->in.keys, a->depth, true, s->scores);
    for (int64_t v = 0, at = 0; v < span; v++, at += VECTOR_BYTES) {
        const int heads = heads_in(s, v);
        vec *scores = s->scores + v;
        if (a->scoring == TW_GAT) {
            const vec own = load_heads(query + at, heads);
            const tw_rows keys = a->in.keys;
            for (int64_t i = 0; i < count; i++) {
                prefetch_past(&a->edges, s->first + i, (tw_rows){keys.data + at, keys.stride}, 1);
                scores[i * span] = (own + load_heads(tw_row(keys, nodes[i]) + at, heads)) * scale;
            }
        } else {
            for (int64_t i = 0; i < count; i++)
                scores[i * span] *= scale;
        }
        for (int64_t i = 0, edge; a->in.bias.data && i < count; i++)
            if ((edge = origin_of(s, s->first + i)) >= 0)
                scores[i * span] += load_heads(tw_row(a->in.bias, edge) + at, heads);
    }
}

/* The slope of the leaky ReLU that follows the scores: 1 where there is none. */
TW_INLINE vec last_slope(const state *s) {
    return vec_splat(s->a.scoring == TW_GAT ? (real)s->a.slope : 1);
}

/* Turns the chunk's scores into weights, yet to be divided by the total, and leaves the factor for
 * the older sums. */
static void weigh(state *s, bool fresh) {
    const vec slope = last_slope(s);
    const int64_t end = s->count * s->span, span = s->span;
    vec *weights = s->weights;
    for (int64_t v = 0; v < span; v++) {
        const vec before = fresh ? vec_splat((real)-INFINITY) : s->greatest[v];
        vec greatest = before, total = vec_zero();
        for (int64_t i = v; i < end; i += span)
            greatest = vec_max(weights[i] = leaky(s->scores[i], slope), greatest);
        const vec negligible = negligible_below(greatest);
        for (int64_t i = v; i < end; i += span)
            total += weights[i] = weight_of(weights[i], greatest, negligible);
        if (!fresh) {
            s->factor[v] = weight_of(before, greatest, negligible);
            total = vec_fma(s->total[v], s->factor[v], total);
        }
        s->greatest[v] = greatest;
        s->total[v] = total;
    }
}

/* Dropout needs no stored mask: 32 random bits are a hash of the seed, the entry and the head, the
 * same in both passes and on every instruction set. The heads' mixer is MurmurHash3's finaliser. */
static void drop(const state *s, vec *spans) {
    if (s->a.dropout == 0)
        return;
    const uint32_t least = (uint32_t)fmin(s->a.dropout * 0x1p32, UINT32_MAX);
    const vec kept = vec_splat(s->a.dropout < 1 ? (real)(1 / (1 - s->a.dropout)) : 0);
    const uint64_t seed = tw_mix(s->a.seed);
    for (int64_t i = 0; i < s->count; i++) {
        const uint64_t entry = tw_mix(seed + (uint64_t)(s->first + i) * 0x9e3779b97f4a7c15);
        for (int64_t v = 0; v < s->span; v++) {
            vec_bits x = (lane_numbers() + (uint32_t)(v * LANES)) * ((uint32_t)(entry >> 32) | 1);
            x = (x + (uint32_t)entry) & UINT32_MAX;
            x = (x ^ x >> 16) * 0x85ebca6bU & UINT32_MAX;
            x = (x ^ x >> 13) * 0xc2b2ae35U & UINT32_MAX;
            *spans++ *= (vec)((vec_bits)kept & (vec_bits)((x ^ x >> 16) >= least));
        }
    }
}

typedef enum { FAR, LEAKY, LEAKY_SLOPE } term; /* the last two are of near + far */

/* sums = sums * factors + the chunk's weights times its terms. No factors are ones. */
TW_INLINE void add_terms(const state *s, const row_sums *r, term kind, const char *near,
                         tw_rows far, const vec *weights, bool fresh, const vec *factors) {
    const vec slope = vec_splat((real)s->a.slope);
    const int32_t *nodes = s->a.edges.indices + s->first;
    const int64_t count = s->count, span = s->span, entry = s->first;
    const tw_adjacency edges = s->a.edges;
    for (int64_t first = 0; first < r->count; first += TOGETHER) {
        piece p[TOGETHER];
        vec sums[TOGETHER], own[TOGETHER];
        TW_UNROLLED_FOR (j, TOGETHER) {
            p[j] = r->pieces[first + j];
            sums[j] = fresh ? vec_zero() : r->sums[first + j];
            if (!fresh && factors)
                sums[j] *= vec_splat(((const real *)factors)[p[j].head]);
            own[j] = kind == FAR ? vec_zero() : load_lanes(near + p[j].at, p[j].lanes);
        }
        for (int64_t i = 0; TW_HOT(i < count); i++) {
            const char *row = tw_row(far, nodes[i]);
            const real *by_head = (const real *)(weights + i * span);
            TW_UNROLLED_FOR (j, TOGETHER)
                if (edges.prefetch)
                    __builtin_prefetch(tw_row(far, node_ahead(&edges, entry + i)) + p[j].at);
            TW_UNROLLED_FOR (j, TOGETHER) {
                vec x = load_lanes(row + p[j].at, p[j].lanes);
                if (kind != FAR)
                    x = kind == LEAKY ? leaky(own[j] + x, slope) : leaky_slope(own[j] + x, slope);
                sums[j] = vec_fma(vec_splat(by_head[p[j].head]), x, sums[j]);
            }
        }
        TW_UNROLLED_FOR (j, TOGETHER)
            r->sums[first + j] = sums[j];
    }
}

static void add_rows(const state *s, const row_sums *r, tw_rows far, const vec *weights, bool fresh,
                     const vec *factors) {
    add_terms(s, r, FAR, NULL, far, weights, fresh, factors);
}

/* Times a factor for each head, or a row of them, or neither. */
static void store_sums(const row_sums *r, const vec *factors, const char *by, char *to) {
    for (int64_t i = 0; i < r->count; i++) {
        const piece p = r->pieces[i];
        vec x = r->sums[i];
        if (factors)
            x *= vec_splat(((const real *)factors)[p.head]);
        if (by)
            x *= load_lanes(by + p.at, p.lanes);
        vec_store_up_to(to + p.at, p.lanes, x);
    }
}

static void attend(const tw_graph_attention_args *a) {
    state s;
    lay_out(a, &s);
    for (int64_t row = a->edges.first; row < a->edges.end; row++) {
        prefetch_near(&s, row, a->in.queries, a->depth);
        set_chunk(&s, row, a->edges.pointers[row]);
        do {
            score(&s, row);
            weigh(&s, is_first_chunk(&s, row));
            drop(&s, s.weights);
            add_rows(&s, &s.values, a->in.values, s.weights, is_first_chunk(&s, row), s.factor);
        } while (next_chunk(&s, row));
        for (int64_t v = 0; v < s.span; v++)
            s.share[v] = share_of(s.total[v]);
        store_sums(&s.values, s.share, NULL, tw_row(a->out, row));
    }
}

/* From the gradients at the chunk's scores to that at the near node's query or key. A score is
 * symmetric in the two, so this serves both sweeps. */
static void add_to_near(const state *s, const char *near, tw_rows far, bool fresh) {
    if (s->a.scoring == TW_DOT)
        add_rows(s, &s->keys, far, s->gradients, fresh, NULL);
    else if (s->a.scoring == TW_GATV2)
        add_terms(s, &s->keys, LEAKY_SLOPE, near, far, s->gradients, fresh, NULL);
    for (int64_t v = 0; s->a.scoring == TW_GAT && v < s->span; v++) {
        vec sum = fresh ? vec_zero() : s->keys.sums[v];
        for (int64_t i = 0; i < s->count; i++)
            sum += s->gradients[i * s->span + v];
        s->keys.sums[v] = sum;
    }
}

/* The chunk's weights, and the gradients at them. */
static void weigh_again(state *s, int64_t row, bool fresh) {
    score(s, row);
    weigh(s, fresh);
    dots(s, tw_row(s->a.out, row), s->a.in.values, s->a.value_depth, s->gradients);
    drop(s, s->gradients);
}

/* Leaves 1 / total in `share`, and in `mean` the weighted mean of the gradients at the weights. */
static void sum_row(state *s, int64_t row) {
    set_chunk(s, row, s->a.edges.pointers[row]);
    do {
        const bool fresh = is_first_chunk(s, row);
        weigh_again(s, row, fresh);
        for (int64_t v = 0; v < s->span; v++) {
            vec sum = vec_zero();
            if (!fresh)
                sum = s->mean[v] * s->factor[v];
            for (int64_t i = v; i < s->count * s->span; i += s->span)
                sum = vec_fma(s->weights[i], s->gradients[i], sum);
            s->mean[v] = sum;
        }
    } while (next_chunk(s, row));
    for (int64_t v = 0; v < s->span; v++) {
        s->share[v] = share_of(s->total[v]);
        s->mean[v] *= s->share[v];
    }
}

/* Back through the softmax: weight * (gradient - mean). */
static void take_notes(state *s) {
    const tw_graph_attention_args *a = &s->a;
    const vec slope = last_slope(s), scale = vec_splat((real)a->scale);
    for (int64_t v = 0, at = 0; v < s->span; v++, at += VECTOR_BYTES) {
        for (int64_t i = 0, edge; i < s->count; i++) {
            const int64_t j = i * s->span + v;
            const vec at_score = (s->weights[j] *= s->share[v]) * (s->gradients[j] - s->mean[v]) *
                                 leaky_slope(s->scores[j], slope);
            s->gradients[j] = at_score * scale;
            if (a->at.bias.data && (edge = origin_of(s, s->first + i)) >= 0)
                vec_store_up_to(tw_row(a->at.bias, edge) + at, heads_in(s, v), at_score);
        }
    }
    drop(s, s->weights);
    const int64_t count = s->count, span = s->span, second = a->heads * REAL_BYTES;
    const tw_rows notes = {tw_row(a->notes, s->first), a->notes.stride};
    for (int64_t v = 0, at = 0; v < span; v++, at += VECTOR_BYTES) {
        const int heads = heads_in(s, v);
        for (int64_t i = 0; i < count; i++) {
            vec_store_up_to(tw_row(notes, i) + at, heads, s->weights[i * span + v]);
            vec_store_up_to(tw_row(notes, i) + second + at, heads, s->gradients[i * span + v]);
        }
    }
}

static void attend_to_targets(const tw_graph_attention_args *a) {
    state s;
    lay_out(a, &s);
    memset(s.mix.sums, 0, (size_t)tw_round_up(s.mix.count, TOGETHER) * VECTOR_BYTES);
    for (int64_t row = a->edges.first; row < a->edges.end; row++) {
        const char *query = tw_row(a->in.queries, row);
        prefetch_near(&s, row, a->in.queries, a->depth);
        prefetch_near(&s, row, a->out, a->value_depth);
        sum_row(&s, row);
        set_chunk(&s, row, a->edges.pointers[row]);
        do {
            if (a->edges.pointers[row + 1] - a->edges.pointers[row] > CHUNK)
                weigh_again(&s, row, false);
            take_notes(&s);
            add_to_near(&s, query, a->in.keys, is_first_chunk(&s, row));
            add_terms(&s, &s.mix, LEAKY, query, a->in.keys, s.gradients, false, NULL);
        } while (next_chunk(&s, row));
        store_sums(&s.keys, NULL, a->in.mix.data, tw_row(a->at.queries, row));
    }
    store_sums(&s.mix, NULL, NULL, a->at.mix.data);
}

static void read_notes(state *s) {
    const tw_rows notes = s->a.notes;
    const int64_t *origins = s->a.origins + s->first, last = s->a.edges.entries - 1 - s->first;
    const int64_t count = s->count, span = s->span, second = s->a.heads * REAL_BYTES;
    for (int64_t v = 0, at = 0; v < span; v++, at += VECTOR_BYTES) {
        const int heads = heads_in(s, v);
        for (int64_t i = 0; i < count; i++) {
            const char *note = tw_row(notes, origins[i]) + at;
            __builtin_prefetch(tw_row(notes, origins[tw_min(i + ENTRIES_AHEAD, last)]) + at);
            s->weights[i * span + v] = load_heads(note, heads);
            s->gradients[i * span + v] = load_heads(note + second, heads);
        }
    }
}

static void attend_to_sources(const tw_graph_attention_args *a) {
    state s;
    lay_out(a, &s);
    for (int64_t row = a->edges.first; row < a->edges.end; row++) {
        set_chunk(&s, row, a->edges.pointers[row]);
        do {
            const bool fresh = is_first_chunk(&s, row);
            read_notes(&s);
            add_rows(&s, &s.values, a->out, s.weights, fresh, NULL);
            add_to_near(&s, tw_row(a->in.keys, row), a->in.queries, fresh);
        } while (next_chunk(&s, row));
        store_sums(&s.values, NULL, NULL, tw_row(a->at.values, row));
        store_sums(&s.keys, NULL, a->in.mix.data, tw_row(a->at.keys, row));
    }
}

void TW_SYMBOL(tw_gather)(const tw_gather_args *args);
void TW_SYMBOL(tw_sample)(const tw_gather_args *args);

const tw_graph_kernel TW_SYMBOL(tw_graph) = {TW_SYMBOL(tw_gather), TW_SYMBOL(tw_sample),
                                             scratch_bytes,        attend,
                                             attend_to_targets,    attend_to_sources};
