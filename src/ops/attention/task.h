/* A run of tiles of queries, each through its keys. */
#ifndef TW_OPS_ATTENTION_TASK_H
#define TW_OPS_ATTENTION_TASK_H

#include "kernel/kernel.h"
#include "ops/attention/tiling.h"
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

static inline const tw_tile_start *tw_start_of_unit(const tw_attention_schedule *s, int64_t unit) {
    return tw_start_at(&s->tiling, s->layout_of[unit / s->tiles] * s->tiles + unit % s->tiles);
}

/* The tile's `call` is a tw_attention_call. */
void tw_attend(tw_tile *tile, int64_t task);

int64_t tw_attention_scratch_bytes(const tw_attention_schedule *s);

#endif
