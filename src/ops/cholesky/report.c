/* The report's keys for Cholesky. */
#include "ops/cholesky/schedule.h"

const char *tw_strategy_name(tw_strategy strategy) {
    static const char *const names[] = {NULL, "lanes", "whole", "dealt"};
    return (unsigned)strategy < TW_COUNT_OF(names) ? names[strategy] : NULL;
}

static int64_t block_size_of(const tw_cholesky_schedule *s) {
    return tw_min(s->config.block * s->lanes, s->problem.order);
}

static void add_product(json_t **list, const char *role, int64_t count, int64_t m, int64_t n,
                        int64_t k) {
    if (count > 0 && m && n && k)
        tw_append(list, json_pack("{ss sI sI sI sI}", "role", role, "count", (json_int_t)count, "m",
                                  (json_int_t)m, "n", (json_int_t)n, "k", (json_int_t)k));
}

/* Of one matrix, whose last block may be ragged. */
static json_t *describe_products(const tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const int64_t b = tw_max(1, block_size_of(s)), whole = p->order / b, edge = p->order % b;
    const int64_t pairs = whole * (whole - 1) / 2;
    json_t *list = json_array();
    add_product(&list, "update", pairs * (whole - 2) / 3, b, b, b);
    add_product(&list, "update", pairs, edge, b, b);
    add_product(&list, "symmetric update", pairs, b, b, b);
    add_product(&list, "symmetric update", whole, edge, edge, b);
    add_product(&list, "panel", pairs, b, b, b);
    add_product(&list, "panel", whole, edge, b, b);
    add_product(&list, "diagonal", p->order ? whole : 0, b, b, b);
    add_product(&list, "diagonal", 1, edge, edge, edge);
    add_product(&list, "solve", 2, p->nrhs, p->order, p->order);
    return list;
}

json_t *tw_describe_cholesky(const tw_schedule *schedule) {
    const tw_cholesky_schedule *s = (const tw_cholesky_schedule *)schedule;
    const tw_cholesky_problem *p = &s->problem;
    const char *isa = tw_isa_name(schedule->target.isa);
    /* clang-format off */
    return json_pack("{sI sI sI ss ss sI sI so si sI sI so}",
        "order", (json_int_t)p->order,
        "items", (json_int_t)p->items,
        "right_hand_sides", (json_int_t)p->nrhs,
        "dtype", tw_dtype_name(p->stored),
        "strategy", tw_strategy_name(s->config.strategy),
        "block_size", (json_int_t)block_size_of(s),
        "teams", (json_int_t)s->config.teams,
        "kernel", s->config.strategy == TW_IN_LANES
            ? json_sprintf("lanes-%d-%s", (int)s->lanes, isa)
            : json_sprintf("dense-%dx%d-%s", s->kernels->slab_columns,
                           TW_SLABS_AT_ONCE * (int)s->lanes, isa),
        "n_split", 1,
        "bands", (json_int_t)tw_max(s->blocks, 1),
        "passes", (json_int_t)schedule->rounds,
        "products", describe_products(s));
    /* clang-format on */
}
