#include "ops/cholesky/walk.h"

void tw_begin_walk(tw_walk *walk) {
    walk->rank = 0;
    walk->axes[0] = (tw_axis){.length = 1};
}

static bool follows_on(const tw_axis *inner, const tw_axis *outer) {
    for (int64_t i = 0, reach; i < TW_OPERANDS; i++)
        if (!tw_multiply(inner->strides[i], inner->length, &reach) || reach != outer->strides[i])
            return false;
    return true;
}

void tw_add_axis(tw_walk *walk, const tw_axis *axis) {
    if (axis->length == 1)
        return;
    if (walk->rank && follows_on(&walk->axes[walk->rank - 1], axis))
        walk->axes[walk->rank - 1].length *= axis->length;
    else
        walk->axes[walk->rank++] = *axis;
}

void tw_end_walk(tw_walk *walk) {
    walk->runs = 1;
    for (int i = 1; i < walk->rank; i++) {
        if (walk->axes[i].length > walk->axes[0].length) {
            const tw_axis longer = walk->axes[i];
            walk->axes[i] = walk->axes[0];
            walk->axes[0] = longer;
        }
        walk->runs *= walk->axes[i].length;
    }
}

void tw_add_outer_axes(const tw_walk *walk, int64_t run, tw_item_group *group) {
    for (const tw_axis *axis = walk->axes + 1; axis < walk->axes + walk->rank; axis++) {
        for (int i = 0; i < TW_OPERANDS; i++)
            group->at[i] += run % axis->length * axis->strides[i];
        run /= axis->length;
    }
}
