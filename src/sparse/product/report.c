/* A product's problem and configuration, for its report. */
#include "sparse/product/schedule.h"

const char tw_product_config_keys[] = "block_size reordered kernel packed passes n_split parts "
                                      "k_split bands straddle strips panel strip block_rows";

static json_t *describe_config(const tw_config *config, bool transposed) {
    static const char *const strips[] = {"none", "rows", "columns"};
    /* clang-format off */
    return json_pack("{ss sb sI sI sI sI sI sb ss sI sI sI}",
                     "kernel", tw_name_kernel(config->kernel).text,
                     "packed", config->packed,
                     "passes", (json_int_t)config->passes,
                     "n_split", (json_int_t)config->n_split,
                     "parts", (json_int_t)config->parts,
                     "k_split", (json_int_t)config->k_split,
                     "bands", (json_int_t)config->k_split * config->bands,
                     "straddle", config->split_rows,
                     "strips", strips[tw_transpose_strips(config->strips, transposed)],
                     "panel", (json_int_t)config->panel,
                     "strip", (json_int_t)config->strip,
                     "block_rows", (json_int_t)config->block_rows);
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

json_t *tw_describe_config(const tw_config *config, const tw_breakdown *cost, bool transposed) {
    json_t *object = describe_config(config, transposed);
    tw_put(&object, "breakdown", describe_breakdown(cost));
    return object;
}

json_t *tw_describe_product(const tw_schedule *schedule) {
    const tw_product_schedule *s = tw_as_product(schedule);
    const tw_product_problem *problem = &s->key.problem;
    /* clang-format off */
    json_t *report = json_pack("{sI sI sI sI sI ss ss ss sI}",
                               "m", (json_int_t)problem->m,
                               "k", (json_int_t)problem->k,
                               "n", (json_int_t)problem->n,
                               "batch", (json_int_t)problem->batch,
                               "entries", (json_int_t)s->entries,
                               "dtype", tw_dtype_name(problem->input),
                               "output", tw_dtype_name(problem->output),
                               "partials", tw_dtype_name(problem->partials),
                               "block_size", (json_int_t)s->side);
    /* clang-format on */
    if (problem->int8)
        tw_put(&report, "quantized", json_string("int8"));
    tw_put(&report, "reorder", json_boolean(!s->key.constraints.keep_order));
    tw_put(&report, "reordered", json_boolean(s->layout.config.reordered));
    tw_merge(&report, tw_describe_config(&s->layout.config, &s->cost, s->key.transposed));
    return report;
}
