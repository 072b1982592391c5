#include "plan/load.h"

tw_load tw_tile_load(const tw_schedule *schedule, const tw_stage *stage, int64_t *next) {
    const tw_task *task = tw_task_at(schedule, *next),
                  *end = tw_task_at(schedule, stage->first) + stage->count;
    tw_load load = {.tiles = 1};
    int64_t scratch = 0;
    for (const int tile = task->tile; task < end && task->tile == tile; task++, ++*next) {
        load.cycles = tw_add_cycles(load.cycles, 1, task->cycles);
        load.exchange_bytes += task->exchange_bytes;
        load.peak_bytes += task->held_bytes;
        scratch = tw_max(scratch, task->scratch_bytes);
    }
    load.peak_bytes += scratch;
    return load;
}

tw_load tw_stage_load(const tw_schedule *schedule, const tw_stage *stage) {
    tw_load load = {0};
    for (int64_t next = stage->first; next < stage->first + stage->count; load.tiles++) {
        const tw_load tile = tw_tile_load(schedule, stage, &next);
        if (tw_total(tile.cycles) > tw_total(load.cycles))
            load.cycles = tile.cycles;
        load.exchange_bytes += tile.exchange_bytes;
        load.peak_bytes = tw_max(load.peak_bytes, tile.peak_bytes);
    }
    if (schedule->tiles_used > 1)
        load.cycles.exchange += schedule->target.barrier_cycles;
    return load;
}

tw_load tw_schedule_load(const tw_schedule *schedule) {
    tw_load load = {0};
    for (int64_t i = 0; i < schedule->stages.count; i++) {
        const tw_load stage = tw_stage_load(schedule, tw_stage_at(schedule, i));
        load.cycles = tw_add_cycles(load.cycles, schedule->rounds, stage.cycles);
        load.tiles = tw_max(load.tiles, stage.tiles);
        load.exchange_bytes += schedule->rounds * stage.exchange_bytes;
        load.peak_bytes = tw_max(load.peak_bytes, stage.peak_bytes);
    }
    return load;
}

tw_status tw_check_fit(const tw_schedule *schedule) {
    const tw_target *target = &schedule->target;
    const tw_load load = tw_schedule_load(schedule);
    if ((double)load.peak_bytes > tw_memory_limit(target))
        return TW_FAIL(TW_ERROR_LIMIT,
                       "this %s needs %" PRId64 " bytes on one tile, but those of %s have %" PRId64
                       ": raise the target's memory or tiles, or cut the problem",
                       schedule->operation->name, load.peak_bytes, target->name,
                       tw_tile_bytes(target));
    return TW_OK;
}
