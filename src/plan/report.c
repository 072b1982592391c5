/* A plan explains itself: the operation gives its problem and choices, and the rest is worked out
 * here from the tasks. A stage costs what its slowest tile costs. */
#include "plan/schedule.h"

typedef struct {
    tw_cycles cycles;
    int64_t tiles, exchange_bytes, peak_bytes;
} summary;

static void add_cycles(tw_cycles *sum, tw_cycles more) {
    sum->exchange += more.exchange;
    sum->compute += more.compute;
    sum->reduce += more.reduce;
}

static summary summarise(const tw_schedule *schedule, const tw_stage *stage) {
    summary s = {0};
    tw_cycles of_tile = {0};
    for (int64_t i = 0; i < stage->count; i++) {
        const tw_task *task = tw_task_at(schedule, stage->first + i);
        if (i == 0 || task->tile != task[-1].tile) {
            of_tile = (tw_cycles){0};
            s.tiles++;
        }
        add_cycles(&of_tile, task->cycles);
        if (tw_total(of_tile) > tw_total(s.cycles))
            s.cycles = of_tile;
        s.exchange_bytes += task->exchange_bytes;
        s.peak_bytes = tw_max(s.peak_bytes, task->memory_bytes);
    }
    if (schedule->tiles_used > 1)
        s.cycles.exchange += schedule->target.barrier_cycles;
    return s;
}

static json_t *describe_cycles(tw_cycles cycles) {
    json_int_t exchange = llround(cycles.exchange), compute = llround(cycles.compute);
    json_int_t reduce = llround(cycles.reduce);
    return json_pack("{sI sI sI sI}", "exchange", exchange, "compute", compute, "reduce", reduce,
                     "total", exchange + compute + reduce);
}

static json_t *describe_cost(const tw_plan *plan) {
    const tw_schedule *schedule = plan->schedule;
    summary all = {0};
    json_t *stages = json_array();
    for (int64_t i = 0; i < schedule->stages.count; i++) {
        const tw_stage *stage = tw_stage_at(schedule, i);
        summary s = summarise(schedule, stage);
        tw_append(&stages, json_pack("{ss sI so sI}", "name", stage->name, "tiles",
                                     (json_int_t)s.tiles, "cycles", describe_cycles(s.cycles),
                                     "exchange_bytes", (json_int_t)s.exchange_bytes));
        add_cycles(&all.cycles, s.cycles);
        all.exchange_bytes += s.exchange_bytes;
        all.peak_bytes = tw_max(all.peak_bytes, s.peak_bytes);
    }
    /* clang-format off */
    return json_pack("{sf so si sI sI sI sI so}",
                     "predicted_seconds", tw_total(all.cycles) / schedule->target.hertz,
                     "cycles", describe_cycles(all.cycles),
                     "tiles_used", schedule->tiles_used,
                     "peak_tile_bytes", (json_int_t)all.peak_bytes,
                     "exchange_bytes", (json_int_t)all.exchange_bytes,
                     "plan_bytes", (json_int_t)schedule->held_bytes + plan->value_bytes,
                     "scratch_bytes", (json_int_t)schedule->scratch_bytes,
                     "stages", stages);
    /* clang-format on */
}

tw_status tw_plan_describe(const tw_plan *plan, tw_notation notation, char **out) {
    TW_REQUIRE(plan);
    const tw_schedule *schedule = plan->schedule;
    json_t *report = json_pack("{ss ss}", "operation", schedule->operation->name, "target",
                               schedule->target.name);
    if (json_object_update_new(report, schedule->operation->describe(schedule)) != 0 ||
        json_object_update_new(report, describe_cost(plan)) != 0) {
        json_decref(report);
        report = NULL;
    }
    return tw_write_document(report, notation, out);
}
