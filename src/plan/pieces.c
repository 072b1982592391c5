#include "plan/pieces.h"

/* Tiles without caches must all be used, to hold the items. */
tw_status tw_add_pieces(tw_schedule *schedule, const char *name, tw_pieces p, int64_t *grain) {
    const tw_target *target = &schedule->target;
    const int64_t count = tw_ceil_div(p.items, p.width);
    const double each = tw_total(p.cycles) + 1, total = each * (double)count;
    const int64_t tasks = tw_has_caches(target) && count ? tw_tiles_worth(target, total, count)
                                                         : tw_min(target->tiles, count);
    TW_TRY(tw_add_stage(schedule, name));
    for (int task = 0; task < tasks; task++) {
        const int64_t first = tw_share(count, tasks, task), end = tw_share(count, tasks, task + 1);
        const int64_t items = tw_min(end * p.width, p.items) - first * p.width;
        TW_TRY(tw_add_task(
            schedule, (tw_task){task, tw_add_cycles((tw_cycles){0}, end - first, p.cycles),
                                items * p.exchange_bytes, items * p.held_bytes, p.scratch_bytes}));
    }
    *grain = (int64_t)ceil(4 * (target->barrier_cycles + 1) / each);
    schedule->divisible = tw_is_worth_stealing(target, total / (double)tw_max(tasks, 1));
    return TW_OK;
}
