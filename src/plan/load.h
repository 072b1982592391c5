/* What a schedule's tasks add up to. A stage costs what its slowest tile costs, and a barrier. A
 * tile holds the data of all its tasks in a stage, and the scratch of one at a time. */
#ifndef TW_PLAN_LOAD_H
#define TW_PLAN_LOAD_H

#include "plan/schedule.h"

typedef struct {
    tw_cycles cycles;
    int64_t tiles, exchange_bytes, peak_bytes;
} tw_load;

/* Of the tile that has task `*next` in the stage. Moves `*next` past that tile's tasks. */
tw_load tw_tile_load(const tw_schedule *schedule, const tw_stage *stage, int64_t *next);

tw_load tw_stage_load(const tw_schedule *schedule, const tw_stage *stage);

/* `tiles` is the most that one stage uses. */
tw_load tw_schedule_load(const tw_schedule *schedule);

/* Refuses a schedule that needs more memory than a tile without caches has. */
tw_status tw_check_fit(const tw_schedule *schedule);

#endif
