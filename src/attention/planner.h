/* From an attention and its layout to a schedule. A *unit* is one tile of queries of one item, and
 * a task is a run of units. */
#ifndef TW_ATTENTION_PLANNER_H
#define TW_ATTENTION_PLANNER_H

#include "attention/tiling.h"
#include "kernel/kernel.h"
#include "plan/schedule.h"

typedef struct {
    tw_schedule schedule;
    tw_attention_problem problem;
    tw_attention_options options;
    const tw_kernel_set *set;
    tw_tiling tiling;
    int64_t tiles;        /* of queries, in an item */
    int64_t *layout_of;   /* each item */
    int64_t *first_units; /* of each task, and one more */
    int32_t *counting;    /* 0, 1, 2 and so on, through the depth */
} tw_attention_schedule;

extern const tw_operation tw_attention_operation;

static inline const tw_tile_start *tw_start_of_unit(const tw_attention_schedule *s, int64_t unit) {
    return tw_start_at(&s->tiling, s->layout_of[unit / s->tiles] * s->tiles + unit % s->tiles);
}

tw_status tw_schedule_attention(const tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *options, tw_attention_schedule **out);

#endif
