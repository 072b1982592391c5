/* Block-sparse attention: out = softmax(scale * Q K^T + bias, where the layout allows) V, for each
 * item of the leading axes. A task is a run of *units*, each one tile of queries, or of keys, of
 * one item. Backward, those are two stages. With enough items there is one, whose units are items.
 */
#ifndef TW_OPS_ATTENTION_ATTENTION_H
#define TW_OPS_ATTENTION_ATTENTION_H

#include "kernel/kernel.h"
#include "ops/attention/tiling.h"
#include "plan/schedule.h"
#include "plan/tile.h"

typedef struct {
    const tw_tensor *q, *k, *v;
    const tw_tensor *out;   /* backward: the gradient there, which is read */
    const tw_tensor *at[3]; /* backward: the gradients at q, k and v; else NULL */
    tw_tensor bias;         /* broadcast to the scores' shape; rank 0: none */
} tw_attention_call;

/* With the layout's runs, all that a plan depends on. It has no padding. */
typedef struct {
    int64_t items, queries, keys, depth, value_depth;
    tw_dtype input, output;
    int16_t rank; /* of the leading axes */
    int16_t causal, backward, biased;
    int64_t block_rows, block_columns;
    double scale;
    int64_t shape[TW_MAX_RANK], layout_steps[TW_MAX_RANK]; /* of the leading axes */
} tw_attention_problem;

/* Of a query and its result, or of a key and its value. */
static inline int64_t tw_attention_row_bytes(const tw_attention_problem *p) {
    return p->depth * (int64_t)tw_dtype_size(p->input) +
           p->value_depth * (int64_t)tw_dtype_size(p->output);
}

/* These check the types and shapes, the memory, the layout with its options, and the bias. */
tw_status tw_check_attention(const tw_attention_call *call, tw_attention_problem *problem);
tw_status tw_check_attention_memory(const tw_attention_call *call);
tw_status tw_check_attention_layout(const tw_tensor *layout, const tw_attention_options *options,
                                    tw_attention_problem *problem);
tw_status tw_take_attention_bias(const tw_tensor *bias, const tw_attention_problem *problem,
                                 tw_attention_call *call);

/* Of the scores of a softmax. */
tw_status tw_check_scale(double scale);

typedef struct {
    tw_schedule schedule;
    tw_attention_problem problem;
    const tw_kernel_set *set;
    bool by_items;
    tw_tiling tilings[2]; /* of each stage */
    struct {
        int64_t first, end;
    } * units; /* of each task */
} tw_attention_schedule;

extern const tw_operation tw_attention_operation;

tw_status tw_schedule_attention(tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *options, tw_attention_schedule **out);

/* Whether few.c takes the pass, in one stage whose units are items. */
static inline bool tw_has_few_queries(const tw_attention_problem *p, const tw_kernel_set *set) {
    enum { MOST_SCORES = 1 << 15 };
    return !p->causal && p->depth && p->value_depth && p->queries &&
           p->queries <= tw_lanes_of(set) / 2 && p->keys && p->keys <= MOST_SCORES / p->queries &&
           (!p->backward || (!p->biased && p->queries <= p->block_rows));
}

static inline int64_t tw_tiles_in_item(const tw_tiling *tiling) {
    return tw_ceil_div(tiling->rows, tiling->width);
}

/* The lanes that a tile of `count` rows is computed in. 1: a query at a time is faster. */
static inline int64_t tw_lanes_for(const tw_attention_problem *p, const tw_kernel_set *set,
                                   int64_t count) {
    return tw_has_few_queries(p, set) || (!p->backward && count <= tw_max(tw_lanes_of(set) / 5, 1))
               ? 1
               : tw_round_up(count, tw_lanes_of(set));
}

const tw_tile_start *tw_start_of_tile(const tw_attention_problem *p, const tw_tiling *tiling,
                                      int64_t number);
int64_t tw_attention_scratch_bytes(const tw_attention_problem *p, const tw_kernel_set *set,
                                   const tw_tiling *tiling, int stage, bool by_items);
void tw_run_attention_task(tw_tile *tile, int64_t task);

int64_t tw_few_queries_scratch_bytes(const tw_attention_problem *p, const tw_kernel_set *set);
void tw_run_few_queries(const tw_tile *tile, int64_t item, const tw_tile_start *start);

#endif
