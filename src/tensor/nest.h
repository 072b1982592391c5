/* A loop nest over axes that several operands share, such as a broadcast batch. Axes that are
 * contiguous in every operand are fused, and the longest is the inner loop. */
#ifndef TW_TENSOR_NEST_H
#define TW_TENSOR_NEST_H

#include "base/sizes.h"
#include "tilewise.h"

enum { TW_NEST_OPERANDS = 8 };

typedef struct {
    int64_t length, strides[TW_NEST_OPERANDS];
} tw_loop;

typedef struct {
    int depth;
    int64_t outer_count;        /* iterations of all loops but the inner one */
    tw_loop loops[TW_MAX_RANK]; /* the inner one first */
} tw_nest;

/* Start from no loops, and add a tensor's axes from the last to the first. */
void tw_clear_nest(tw_nest *nest);
void tw_add_loop(tw_nest *nest, tw_loop loop);

/* A tensor's batch is its axes before the last `core`. These take an axis counted from the batch's
 * last, as broadcasting does. NULL stands for a tensor that is broadcast along every axis. */
static inline int64_t tw_batch_length(const tw_tensor *x, int core, int back) {
    return x && back < x->rank - core ? x->shape[x->rank - core - 1 - back] : 1;
}

static inline int64_t tw_batch_stride(const tw_tensor *x, int core, int back) {
    return tw_batch_length(x, core, back) > 1 ? x->strides[x->rank - core - 1 - back] : 0;
}

/* Widens a batch's `shape`, which starts as ones, by x's. False if they do not broadcast. */
bool tw_broadcast(const tw_tensor *x, int core, int rank, int64_t *shape);

/* The first matrix of a batch, with strides in bytes. A vector is a column, unless transposed. */
typedef struct {
    char *data;
    tw_dtype dtype;
    int64_t row, column;
} tw_strided;

static inline tw_strided tw_strided_core(const tw_tensor *x, int core, bool transposed) {
    if (!x)
        return (tw_strided){0};
    const int64_t *strides = x->strides + x->rank - core;
    const int64_t first = core ? strides[0] : 0, second = core == 2 ? strides[1] : 0;
    return (tw_strided){x->data, x->dtype, transposed ? second : first,
                        transposed ? first : second};
}

/* The inner loop is cut into groups of `width` iterations. */
static inline int64_t tw_count_groups(const tw_nest *nest, int64_t width) {
    return nest->outer_count * tw_ceil_div(nest->loops[0].length, width);
}

typedef struct {
    int64_t count, at[TW_NEST_OPERANDS]; /* its iterations, and the first one's offsets */
} tw_nest_group;

void tw_add_outer_offsets(const tw_nest *nest, int64_t outer, tw_nest_group *group);

/* Inline, with each field written once: reloading part of a fresh struct would stall on store
 * forwarding, behind all of the last group's stores. */
static inline tw_nest_group tw_group_at(const tw_nest *nest, int64_t width, int64_t index) {
    const tw_loop *inner = nest->loops;
    const int64_t outer = nest->depth > 1 ? index / tw_ceil_div(inner->length, width) : 0;
    const int64_t first = index * width - (outer ? outer * tw_round_up(inner->length, width) : 0);
    tw_nest_group group;
    group.count = tw_min(width, inner->length - first);
    for (int i = 0; i < TW_NEST_OPERANDS; i++)
        group.at[i] = first * inner->strides[i];
    if (outer)
        tw_add_outer_offsets(nest, outer, &group);
    return group;
}

#endif
