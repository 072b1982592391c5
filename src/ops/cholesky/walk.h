/* A walk over axes that several operands share. Axes that follow on in all of them are merged, and
 * the longest becomes the *run*, which is cut into groups for the lanes of a vector. */
#ifndef TW_OPS_CHOLESKY_WALK_H
#define TW_OPS_CHOLESKY_WALK_H

#include "base/sizes.h"
#include "tilewise.h"

/* TW_INDEX has no memory: it counts matrices in row-major order. */
enum { TW_A, TW_FACTOR, TW_INFO, TW_LOGDET, TW_B, TW_X, TW_INDEX, TW_OPERANDS };

typedef struct {
    int64_t length, strides[TW_OPERANDS];
} tw_axis;

typedef struct {
    int rank;
    int64_t runs;
    tw_axis axes[TW_MAX_RANK]; /* the run first */
} tw_walk;

/* Begin, add axes from the last to the first, and end. */
void tw_begin_walk(tw_walk *walk);
void tw_add_axis(tw_walk *walk, const tw_axis *axis);
void tw_end_walk(tw_walk *walk);

static inline int64_t tw_groups_in(const tw_walk *walk, int64_t width) {
    return walk->runs * tw_ceil_div(walk->axes[0].length, width);
}

/* `count` points along the run, and where the first is in each operand. */
typedef struct {
    int64_t count, at[TW_OPERANDS];
} tw_item_group;

void tw_add_outer_axes(const tw_walk *walk, int64_t run, tw_item_group *group);

/* Inline, and each field written once: reading part of a fresh struct back would wait for all the
 * last group's stores. */
static inline tw_item_group tw_group_at(const tw_walk *walk, int64_t width, int64_t index) {
    const int64_t run = walk->rank > 1 ? index / tw_ceil_div(walk->axes[0].length, width) : 0;
    const int64_t first =
        index * width - (run ? run * tw_round_up(walk->axes[0].length, width) : 0);
    tw_item_group group;
    group.count = tw_min(width, walk->axes[0].length - first);
    for (int i = 0; i < TW_OPERANDS; i++)
        group.at[i] = first * walk->axes[0].strides[i];
    if (run)
        tw_add_outer_axes(walk, run, &group);
    return group;
}

#endif
