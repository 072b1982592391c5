#include "matmul/report.h"

static json_t *describe_choice(const tw_choice *choice, bool turned) {
    static const char *const strips[] = {"none", "rows", "columns"};
    /* clang-format off */
    return json_pack("{ss sb sI sI sI sI sI sb ss sI sI sI}",
                     "kernel", tw_name_kernel(choice->kernel).text,
                     "packed", choice->packed,
                     "passes", (json_int_t)choice->passes,
                     "n_split", (json_int_t)choice->n_split,
                     "parts", (json_int_t)choice->parts,
                     "k_split", (json_int_t)choice->k_split,
                     "bands", (json_int_t)choice->k_split * choice->bands,
                     "straddle", choice->straddle,
                     "strips", strips[tw_turn_strips(choice->strips, turned)],
                     "panel", (json_int_t)choice->panel,
                     "strip", (json_int_t)choice->strip,
                     "block_rows", (json_int_t)choice->block_rows);
}

static json_t *describe_breakdown(const tw_breakdown *cost) {
    return json_pack("{sI sI sI sI sI sI sI sI}",
                     "fetch_b", tw_whole(cost->fetch_b),
                     "fetch_values", tw_whole(cost->fetch_values),
                     "kernel", tw_whole(cost->kernel),
                     "clear", tw_whole(cost->clear),
                     "exchange_partials", tw_whole(cost->exchange_partials),
                     "add_partials", tw_whole(cost->add_partials),
                     "place", tw_whole(cost->place),
                     "barriers", tw_whole(cost->barriers));
    /* clang-format on */
}

static json_t *describe_candidate(const tw_candidate *c, bool turned) {
    json_t *object = describe_choice(&c->choice, turned);
    tw_put(&object, "fits", json_boolean(c->overfill <= 1));
    tw_put(&object, "peak_tile_bytes", json_integer(tw_whole(c->peak_bytes)));
    tw_put(&object, "estimated_cycles", json_integer(tw_whole(c->cycles)));
    tw_put(&object, "breakdown", describe_breakdown(&c->cost));
    if (c->counted_cycles > 0)
        tw_put(&object, "counted_cycles", json_integer(tw_whole(c->counted_cycles)));
    if (c->seconds > 0)
        tw_put(&object, "measured_seconds", json_real(c->seconds));
    return object;
}

json_t *tw_describe_product(const tw_schedule *schedule) {
    const tw_matmul_schedule *s = tw_as_matmul(schedule);
    const tw_matmul_problem *problem = &s->key.problem;
    /* clang-format off */
    json_t *report = json_pack("{sI sI sI sI sI ss ss ss sI ss}",
                               "m", (json_int_t)problem->m,
                               "k", (json_int_t)problem->k,
                               "n", (json_int_t)problem->n,
                               "batch", (json_int_t)problem->batch,
                               "entries", (json_int_t)s->layout.entries,
                               "dtype", tw_dtype_name(problem->input),
                               "output", tw_dtype_name(problem->output),
                               "partials", tw_dtype_name(problem->partials),
                               "block_size", (json_int_t)s->side,
                               "chosen_by", s->chosen_by);
    /* clang-format on */
    tw_merge(&report, describe_choice(&s->layout.choice, s->key.turned));
    tw_put(&report, "reorder", json_boolean(!s->key.pins.keep_order));
    tw_put(&report, "reordered", json_boolean(s->layout.choice.reordered));
    tw_put(&report, "breakdown", describe_breakdown(&s->cost));
    if (s->candidates.count) {
        json_t *list = json_array();
        for (int64_t i = 0; i < s->candidates.count; i++)
            tw_append(&list, describe_candidate((const tw_candidate *)s->candidates.items + i,
                                                s->key.turned));
        tw_put(&report, "candidates", list);
    }
    return report;
}
