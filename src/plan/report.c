/* A plan explains itself: the operation gives its problem and choices, and the rest is worked out
 * from the tasks. */
#include "plan/report.h"

#include "plan/load.h"

static json_t *describe_cycles(tw_cycles cycles) {
    json_int_t exchange = tw_whole(cycles.exchange), compute = tw_whole(cycles.compute);
    json_int_t reduce = tw_whole(cycles.reduce);
    return json_pack("{sI sI sI sI}", "exchange", exchange, "compute", compute, "reduce", reduce,
                     "total", exchange + compute + reduce);
}

static json_t *describe_cost(const tw_schedule *schedule) {
    const tw_load all = tw_schedule_load(schedule);
    json_t *stages = json_array();
    for (int64_t i = 0; i < schedule->stages.count; i++) {
        const tw_stage *stage = tw_stage_at(schedule, i);
        const tw_load s = tw_stage_load(schedule, stage);
        tw_append(&stages, json_pack("{ss sI so sI}", "name", stage->name, "tiles",
                                     (json_int_t)s.tiles, "cycles", describe_cycles(s.cycles),
                                     "exchange_bytes", (json_int_t)s.exchange_bytes));
    }
    /* clang-format off */
    return json_pack("{sf ss so sI sI sI sI sI sI so}",
                     "predicted_seconds", tw_total(all.cycles) / schedule->target.hertz,
                     "priced_by", schedule->at_half_peak ? "half of peak" : "kernel figures",
                     "cycles", describe_cycles(all.cycles),
                     "tiles_used", (json_int_t)all.tiles,
                     "peak_tile_bytes", (json_int_t)all.peak_bytes,
                     "exchange_bytes", (json_int_t)all.exchange_bytes,
                     "plan_bytes", (json_int_t)schedule->own_bytes + schedule->value_bytes,
                     "scratch_bytes", (json_int_t)schedule->scratch_bytes,
                     "shared_bytes", (json_int_t)schedule->shared_bytes,
                     "stages", stages);
    /* clang-format on */
}

static json_t *describe(const tw_schedule *schedule) {
    json_t *report = json_pack("{ss ss}", "operation", schedule->operation->name, "target",
                               schedule->target.name);
    tw_merge(&report, schedule->operation->describe(schedule));
    if (schedule->chosen_by)
        tw_put(&report, "chosen_by", json_string(schedule->chosen_by));
    tw_merge(&report, describe_cost(schedule));
    json_t *children = json_array();
    for (int64_t i = 0; i < schedule->children.count; i++)
        tw_append(&children, describe(tw_child_at(schedule, i)));
    if (schedule->children.count)
        tw_put(&report, "children", json_incref(children));
    json_decref(children);
    if (schedule->runners_up)
        tw_put(&report, "runners_up", json_deep_copy(schedule->runners_up));
    if (schedule->candidates)
        tw_put(&report, "candidates", json_deep_copy(schedule->candidates));
    return report;
}

tw_status tw_plan_describe(const tw_plan *plan, tw_notation notation, char **out) {
    TW_REQUIRE(plan);
    if (notation == TW_SVG)
        return tw_write_string(tw_draw_plan, plan, out);
    json_t *report = describe(plan->schedule);
    if (notation == TW_TEXT)
        report = tw_summarise(report, plan->schedule->operation);
    return tw_write_document(report, notation, out);
}
