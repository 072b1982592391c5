/* Attention for a few queries that see the same keys. A tile would leave most of its lanes idle,
 * and backward it would transpose every key and gradient. Here the scores are few enough to keep,
 * so a pass is thin GEMMs on rows as they lie. In the terms of kernel/attention/attention.h:
 *
 *     forward     P = softmax(scale Q K^T), and then P V
 *     backward    P and dP = G V^T, and then scale dS K, scale dS^T Q and P^T G
 */
#include <string.h>

#include "ops/attention/attention.h"
#include "ops/attention/matrix.h"

enum { CHUNK = 64 }; /* keys */

typedef struct {
    const tw_attention_problem *p;
    const tw_kernel_set *set;
    int64_t size, pitch, seen; /* bytes of a real and of a row of scores; the keys so far */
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

/* scores = left x^T, for the keys that are seen. */
static void score(context *c, tw_gemm_operand left, matrix x, char *scores) {
    c->seen = 0;
    for (const tw_column_span *span = c->spans; span < c->end; span++)
        for (int64_t key = span->first, count; key < span->end; key += count, c->seen += count) {
            count = tw_min(CHUNK, span->end - key);
            c->set->dense->gemm_dots(
                &(tw_gemm_args){{read_rows(c, x, key, count, c->rows),
                                 {left.data, c->size, left.row, 0},
                                 {scores + c->seen * c->size, c->size, c->pitch, 0}},
                                count,
                                c->p->queries,
                                x.depth,
                                1,
                                1,
                                0});
        }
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
    memset(c->sums, 0, (size_t)(c->p->queries * sums.row));
    c->seen = 0;
    for (const tw_column_span *span = c->spans; span < c->end; span++)
        for (int64_t key = span->first, count; key < span->end; key += count, c->seen += count) {
            count = tw_min(CHUNK, span->end - key);
            multiply(c, (tw_gemm_operand){scores + c->seen * c->size, c->pitch, c->size, 0},
                     read_rows(c, x, key, count, c->rows), sums, c->p->queries, x.depth, count, 1);
        }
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
    c->set->dense->axpby(by, x, 0, NULL, c->p->queries * row / tw_isa_vector_bytes(c->set->isa));
}

/* Weights times a power of two keep the terms of tiny values normal. If the sums then overflow,
 * they are taken again without it. */
static void run_forward(context *c, matrix v, matrix out) {
    static const double LIFT = 0x1p40;
    const int64_t row = row_bytes(c, v.depth);
    scale_rows(c, LIFT, c->weights, c->pitch);
    sum_rows(c, c->weights, v);
    if (c->set->all_finite(c->sums, c->p->queries * row / c->size)) {
        scale_rows(c, 1 / LIFT, c->sums, row);
    } else {
        scale_rows(c, 1 / LIFT, c->weights, c->pitch);
        sum_rows(c, c->weights, v);
    }
    store_rows(c, c->sums, out, 0, c->p->queries);
}

static void run_backward(context *c, const tw_attention_call *call, int64_t item,
                         tw_gemm_operand q) {
    const int64_t n = c->p->queries, keys = c->p->keys;
    const tw_gemm_operand g = read_rows(c, item_of(call->out, item), 0, n, c->g);
    score(c, g, item_of(call->v, item), c->products);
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
    context c = {p, s->set, .spans = spans + start->first_span, .end = spans + start[1].first_span};
    take_scratch(&c, tile->scratch);
    const tw_gemm_operand q = read_rows(&c, item_of(call->q, item), 0, p->queries, c.q);
    memset(c.weights, 0, (size_t)(p->queries * c.pitch)); /* whole rows are scaled */
    score(&c, q, item_of(call->k, item), c.weights);
    for (int64_t at = 0; at < p->queries * c.pitch; at += c.pitch)
        s->set->attention->softmax(c.weights + at, c.seen, p->scale, c.weights + at);
    if (p->backward)
        run_backward(&c, call, item, q);
    else
        run_forward(&c, item_of(call->v, item), item_of(call->out, item));
}
