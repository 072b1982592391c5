/* Attention for a few queries. A tile would leave most of its lanes idle,
 * and backward it would transpose every key and gradient. Here the scores are few enough to keep,
 * so a pass is thin GEMMs on rows as they lie. In the terms of kernel/attention/attention.h:
 *
 *     forward     P = softmax(scale Q K^T + bias), and then P V
 *     backward    P and dP = G V^T, and then scale dS K, scale dS^T Q and P^T G
 *
 * Backward, there is no bias, and all the queries see the same keys. */
#include <string.h>

#include "ops/attention/attention.h"
#include "ops/attention/matrix.h"
#include "tensor/element.h"

enum { CHUNK = 64 }; /* keys */

typedef struct {
    const tw_attention_problem *p;
    const tw_kernel_set *set;
    int64_t size, pitch, seen; /* bytes of a real and of a row of scores; the keys so far */
    int64_t first, queries;    /* those at hand */
    const tw_column_span *spans, *end;
    char *q, *g, *sums, *weights, *products, *rows;
} context;

static int64_t row_bytes(const context *c, int64_t depth) {
    return tw_round_up(depth, tw_lanes_of(c->set)) * c->size;
}

/* Gives the bytes that it takes. Without scratch it only counts. */
static int64_t take_scratch(context *c, char *scratch) {
    c->size = tw_real_bytes(c->set);
    c->pitch = row_bytes(c, c->p->keys);
    const int64_t row = row_bytes(c, tw_max(c->p->depth, c->p->value_depth)), n = c->p->queries;
    char **const places[] = {&c->q, &c->g, &c->sums, &c->weights, &c->products, &c->rows};
    const int64_t bytes[] = {(n + 1) * row, (n + 1) * row, n * row,
                             n * c->pitch,  n * c->pitch,  (CHUNK + 1) * row};
    int64_t taken = 0;
    for (int i = 0; i < TW_COUNT_OF(places); i++) {
        *places[i] = scratch ? scratch + taken : NULL;
        taken += tw_scratch_size(bytes[i] + TW_WINDOW_BYTES);
    }
    return taken;
}

int64_t tw_few_queries_scratch_bytes(const tw_attention_problem *p, const tw_kernel_set *set) {
    return take_scratch(&(context){.p = p, .set = set}, NULL);
}

static bool is_native(const context *c, matrix x) {
    return x.dtype == c->set->dtype && x.column == c->size;
}

/* Some rows of x, where they lie or else packed into `buffer`. */
static tw_gemm_operand read_rows(const context *c, matrix x, int64_t first, int64_t count,
                                 char *buffer) {
    char *data = x.data + first * x.row;
    if (is_native(c, x))
        return (tw_gemm_operand){data, x.row, c->size, 0};
    int32_t listed[CHUNK];
    for (int32_t i = 0; i < count; i++)
        listed[i] = i;
    const int64_t row = row_bytes(c, x.depth);
    c->set->pack(&(tw_pack_args){data, x.dtype, x.row, x.column, count, listed, count, x.depth,
                                 row / c->size, buffer, 0, .cold = false});
    return (tw_gemm_operand){buffer, row, c->size, 0};
}

static void store_rows(const context *c, const char *from, matrix x, int64_t first, int64_t count) {
    c->set->store(&(tw_store_args){from, row_bytes(c, x.depth), count, x.depth,
                                   x.data + first * x.row, x.dtype, x.row, x.column, NULL});
}

/* Neighbouring keys that some query at hand sees. `c->seen` counts those before them. */
typedef struct {
    const tw_column_span *span;
    int64_t key, count;
} chunk;

static uint64_t lanes_of(const context *c, const tw_column_span *span) {
    return span->lanes >> c->first & tw_lanes_between(0, c->queries);
}

/* Start from {0}. */
static bool next_chunk(context *c, chunk *k) {
    c->seen = k->span ? c->seen + k->count : 0;
    k->span = k->span ? k->span : c->spans;
    k->key += k->count;
    while (k->span < c->end && (k->key >= k->span->end || !lanes_of(c, k->span)))
        k->span++;
    if (k->span == c->end)
        return false;
    k->key = tw_max(k->key, k->span->first);
    while (k->span->end < k->key + CHUNK && k->span + 1 < c->end &&
           k->span[1].first == k->span->end && lanes_of(c, k->span + 1))
        k->span++;
    k->count = tw_min(CHUNK, k->span->end - k->key);
    return true;
}

/* scores = alpha left x^T + beta scores */
static void score(context *c, tw_gemm_operand left, matrix x, double alpha, double beta,
                  char *scores) {
    for (chunk k = {0}; next_chunk(c, &k);)
        c->set->dense->gemm_dots(
            &(tw_gemm_args){{read_rows(c, x, k.key, k.count, c->rows),
                             {left.data, c->size, left.row, 0},
                             {scores + c->seen * c->size, c->size, c->pitch, 0}},
                            k.count,
                            c->queries,
                            x.depth,
                            1,
                            alpha,
                            beta});
}

static void copy_bias(context *c, matrix bias) {
    for (chunk k = {0}; next_chunk(c, &k);) {
        matrix part = bias;
        part.data += k.key * bias.column;
        part.depth = k.count;
        const tw_gemm_operand rows = read_rows(c, part, c->first, c->queries, c->rows);
        for (int64_t i = 0; i < c->queries; i++)
            memcpy(c->weights + i * c->pitch + c->seen * c->size, rows.data + i * rows.row,
                   (size_t)(k.count * c->size));
    }
}

/* Gives a score of -Inf where only other queries see a key. False if there is no such key. */
static bool hide_keys(const context *c) {
    bool any = false;
    int64_t seen = 0;
    for (const tw_column_span *span = c->spans; span < c->end; span++) {
        const uint64_t lanes = lanes_of(c, span);
        const int64_t end = seen + (lanes ? span->end - span->first : 0);
        for (uint64_t left = lanes ? lanes ^ tw_lanes_between(0, c->queries) : 0; left;
             left &= left - 1) {
            for (int64_t i = seen; i < end; i++)
                tw_set_real(c->weights + __builtin_ctzll(left) * c->pitch, c->set->dtype, i,
                            -INFINITY);
            any = true;
        }
        seen = end;
    }
    return any;
}

/* Leaves P in the weights. True if it has zeros for hidden keys. */
static bool weigh(context *c, const tw_attention_call *call, int64_t item, tw_gemm_operand q) {
    const bool biased = c->p->biased;
    memset(c->weights, 0, (size_t)(c->queries * c->pitch)); /* whole rows are scaled */
    if (biased)
        copy_bias(c, item_of(&call->bias, item));
    q.data += c->first * q.row;
    score(c, q, item_of(call->k, item), biased ? c->p->scale : 1, biased, c->weights);
    const bool masked = hide_keys(c);
    for (int64_t at = 0; at < c->queries * c->pitch; at += c->pitch)
        c->set->attention->softmax(c->weights + at, c->seen, biased ? 1 : c->p->scale,
                                   c->weights + at);
    return masked;
}

/* to = a b + beta to, for b's contiguous rows. */
static void multiply(const context *c, tw_gemm_operand a, tw_gemm_operand b, tw_gemm_operand to,
                     int64_t m, int64_t n, int64_t k, double beta) {
    b.column = tw_isa_vector_bytes(c->set->isa);
    c->set->dense->gemm_tiles(&(tw_gemm_args){{a, b, to}, m, n, k, 1, 1, beta});
}

/* sums = scores x */
static void sum_rows(context *c, char *scores, matrix x) {
    const tw_gemm_operand sums = {c->sums, row_bytes(c, x.depth), c->size, 0};
    memset(c->sums, 0, (size_t)(c->queries * sums.row));
    for (chunk k = {0}; next_chunk(c, &k);)
        multiply(c, (tw_gemm_operand){scores + c->seen * c->size, c->pitch, c->size, 0},
                 read_rows(c, x, k.key, k.count, c->rows), sums, c->queries, x.depth, k.count, 1);
}

/* Some rows of a gradient: scores^T right, or zeros if `terms` is 0. */
static void write_rows(const context *c, char *scores, tw_gemm_operand right, int64_t terms,
                       matrix x, int64_t first, int64_t count) {
    const bool native = is_native(c, x);
    multiply(c, (tw_gemm_operand){scores + c->seen * c->size, c->size, c->pitch, 0}, right,
             native ? (tw_gemm_operand){x.data + first * x.row, x.row, c->size, 0}
                    : (tw_gemm_operand){c->rows, row_bytes(c, x.depth), c->size, 0},
             count, x.depth, terms, 0);
    if (!native)
        store_rows(c, c->rows, x, first, count);
}

static void scale_rows(const context *c, double by, char *x, int64_t row) {
    c->set->dense->axpby(by, x, 0, NULL, c->queries * row / tw_isa_vector_bytes(c->set->isa));
}

/* Weights times a power of two keep the terms of tiny values normal. If the sums then overflow,
 * they are taken again without it. False, with nothing stored, if the cause may be a hidden value.
 */
static bool run_forward(context *c, const tw_attention_call *call, int64_t item,
                        tw_gemm_operand q) {
    static const double LIFT = 0x1p40;
    const matrix v = item_of(call->v, item);
    const int64_t row = row_bytes(c, v.depth);
    const bool masked = weigh(c, call, item, q);
    scale_rows(c, LIFT, c->weights, c->pitch);
    sum_rows(c, c->weights, v);
    if (c->set->all_finite(c->sums, c->queries * row / c->size)) {
        scale_rows(c, 1 / LIFT, c->sums, row);
    } else if (masked) {
        return false;
    } else {
        scale_rows(c, 1 / LIFT, c->weights, c->pitch);
        sum_rows(c, c->weights, v);
    }
    store_rows(c, c->sums, item_of(call->out, item), c->first, c->queries);
    return true;
}

static void run_backward(context *c, const tw_attention_call *call, int64_t item,
                         tw_gemm_operand q) {
    const int64_t n = c->p->queries, keys = c->p->keys;
    const tw_gemm_operand g = read_rows(c, item_of(call->out, item), 0, n, c->g);
    weigh(c, call, item, q);
    score(c, g, item_of(call->v, item), 1, 0, c->products);
    for (int64_t at = 0; at < n * c->pitch; at += c->pitch)
        c->set->attention->softmax_gradient(c->weights + at, c->products + at, c->seen, c->p->scale,
                                            c->products + at);
    sum_rows(c, c->products, item_of(call->k, item));
    store_rows(c, c->sums, item_of(call->at[0], item), 0, n);

    /* The keys between the spans have gradients of zero. */
    const matrix at_k = item_of(call->at[1], item), at_v = item_of(call->at[2], item);
    const tw_column_span *span = c->spans;
    c->seen = 0;
    for (int64_t key = 0, count; key < keys; key += count) {
        span += span < c->end && key == span->end;
        const bool seen = span < c->end && key >= span->first;
        count = tw_min(CHUNK, (seen ? span->end : span < c->end ? span->first : keys) - key);
        write_rows(c, c->products, q, seen * n, at_k, key, count);
        write_rows(c, c->weights, g, seen * n, at_v, key, count);
        c->seen += seen * count;
    }
}

void tw_run_few_queries(const tw_tile *tile, int64_t item, const tw_tile_start *start) {
    static const tw_column_span none;
    const tw_attention_schedule *s = (const tw_attention_schedule *)tile->schedule;
    const tw_attention_call *call = tile->call;
    const tw_attention_problem *p = &s->problem;
    const tw_column_span *spans = s->tilings[0].spans.count ? s->tilings[0].spans.items : &none;
    context c = {p, s->set, .queries = p->queries, .spans = spans + start->first_span,
                 .end = spans + start[1].first_span};
    take_scratch(&c, tile->scratch);
    const tw_gemm_operand q = read_rows(&c, item_of(call->q, item), 0, p->queries, c.q);
    if (p->backward)
        run_backward(&c, call, item, q);
    else if (!run_forward(&c, call, item, q))
        for (c.queries = 1; c.first < p->queries; c.first++)
            run_forward(&c, call, item, q);
}
