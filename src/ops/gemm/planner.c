/* GEMM's strategies, each for C and for its transpose. Block sizes follow from the target's memory,
 * so there are few candidates, and each is built. */
#include "plan/planner.h"

#include <string.h>

#include "kernel/kernel.h"
#include "ops/gemm/schedule.h"
#include "plan/load.h"
#include "plan/pieces.h"

enum {
    MOST_GROUP_VECTORS = 8,
    KC = 128,        /* a register tile's panel of B then stays in the first cache */
    STREAMED_KC = 16 /* rows of a B that is read once: as many as a prefetcher follows */
};

typedef struct {
    tw_gemm_problem problem;
    int64_t strategy; /* -1: any */
} key;

typedef struct {
    tw_candidate candidate;
    tw_gemm_config config;
} candidate;

static const key *key_of(const tw_planner *p) {
    return p->request->key;
}

static int32_t transposed_layout(int32_t layout) {
    return (layout & ~(TW_BY_ROWS | TW_BY_COLUMNS)) | (layout & TW_BY_ROWS ? TW_BY_COLUMNS : 0) |
           (layout & TW_BY_COLUMNS ? TW_BY_ROWS : 0);
}

static tw_gemm_problem oriented(const tw_planner *p, bool transposed) {
    const tw_gemm_problem *q = &key_of(p)->problem;
    const tw_gemm_problem other = {q->n,
                                   q->m,
                                   q->k,
                                   q->items,
                                   q->dtype,
                                   {transposed_layout(q->layouts[TW_GEMM_B]),
                                    transposed_layout(q->layouts[TW_GEMM_A]),
                                    transposed_layout(q->layouts[TW_GEMM_C])}};
    return transposed ? other : *q;
}

static bool can_run(const tw_gemm_problem *q, const tw_gemm_config *c) {
    const int32_t *layouts = q->layouts;
    switch (c->strategy) {
    case TW_GEMM_LANES:
        return !c->transposed && tw_max(tw_max(q->m, q->n), q->k) <= TW_MOST_LANE_ORDER;
    case TW_GEMM_TILES: return layouts[TW_GEMM_A] & TW_NATIVE && layouts[TW_GEMM_C] & TW_BY_ROWS;
    case TW_GEMM_DOTS:
        return layouts[TW_GEMM_A] & TW_BY_ROWS && layouts[TW_GEMM_B] & TW_BY_COLUMNS &&
               layouts[TW_GEMM_C] & TW_NATIVE;
    default: return true;
    }
}

/* NULL, or a kernel of the set that takes both factors in bf16. */
static const tw_kernel *paired_kernel(const tw_target *target, const tw_gemm_problem *q,
                                      const tw_gemm_config *c) {
    if (c->strategy != TW_GEMM_PACKED || q->dtype != TW_F32 ||
        !(q->layouts[TW_GEMM_A] & q->layouts[TW_GEMM_B] & TW_IN_BF16))
        return NULL;
    const tw_kernel *first =
        tw_kernel_at(&(tw_kernel_query){target->features, TW_BF16, TW_BF16, false}, 0);
    return first->types.a == TW_BF16 ? first : NULL;
}

/* The largest blocks that suit the memory. Without caches a tile holds a block's whole operands. */
static void size_blocks(const tw_target *target, const tw_gemm_problem *q, tw_gemm_config *c) {
    const int64_t size = (int64_t)tw_dtype_size(q->dtype), k = tw_max(q->k, 1);
    const int64_t elements = tw_blocking_bytes(target) / size;
    const bool streams = c->strategy == TW_GEMM_TILES && q->layouts[TW_GEMM_B] & TW_BY_ROWS &&
                         q->m <= 8 && q->n > KC && q->n > elements / k;
    c->kc = streams ? STREAMED_KC : c->strategy == TW_GEMM_DOTS ? k : KC;
    c->kc = tw_ceil_div(k, tw_ceil_div(k, c->kc));
    c->mc = c->nc = elements / (tw_has_caches(target) ? 4 * c->kc : 8 * k);
    if (c->strategy == TW_GEMM_PACKED || !tw_has_caches(target))
        c->mc = c->nc =
            tw_min(2 * c->nc, (int64_t)sqrt((double)elements / (tw_has_caches(target) ? 1 : 8)));
    if (paired_kernel(target, q, c))
        c->kc = tw_min(k, 2 * (int64_t)KC);
}

/* Cuts C into even blocks within those sizes, and further until `tiles` have equal shares. */
static void cut_blocks(const tw_gemm_problem *q, int64_t lanes, int64_t tiles, tw_gemm_config *c) {
    const int64_t m = tw_max(q->m, 1), n = tw_max(q->n, 1), items = tw_max(q->items, 1);
    const int64_t nr = c->strategy == TW_GEMM_DOTS ? 1 : lanes;
    int64_t down = tw_ceil_div(m, tw_max(c->mc, lanes)), across = tw_ceil_div(n, tw_max(c->nc, nr));
    while (items * down * across < 4 * tiles && items * down * across % tiles) {
        const bool rows_divide = m > down * lanes, columns_divide = n > across * nr;
        if (!rows_divide && !columns_divide)
            break;
        ++*(rows_divide && (!columns_divide || m / down >= n / across) ? &down : &across);
    }
    c->mc = tw_min(m, tw_round_up(tw_ceil_div(m, down), lanes));
    c->nc = tw_min(n, tw_round_up(tw_ceil_div(n, across), nr));
}

/* Small matrices go in groups that fill a part of the first cache, to share the cost of a call. */
static int64_t group_for(const tw_target *target, const tw_gemm_problem *q, int64_t lanes,
                         const tw_gemm_config *c) {
    const int64_t bytes =
        (c->kc * (c->mc + c->nc) + c->mc * c->nc) * (int64_t)tw_dtype_size(q->dtype);
    const int64_t fit =
        tw_min(target->level[0].bytes / 4 / tw_max(bytes, 1), q->items / target->tiles);
    if (c->strategy == TW_GEMM_LANES)
        return lanes * tw_max(1, tw_min(fit / lanes, MOST_GROUP_VECTORS));
    return c->strategy == TW_GEMM_PACKED ? 1 : tw_max(1, fit);
}

static tw_status estimate(tw_planner *p) {
    const int64_t strategy = p->strategy - tw_gemm_operation.space->strategies;
    const int64_t lanes = tw_lanes_of(tw_find_kernel_set(p->target->isa, key_of(p)->problem.dtype));
    for (int transposed = 0; transposed < 2; transposed++) {
        const tw_gemm_problem q = oriented(p, transposed);
        tw_gemm_config largest = {(tw_gemm_strategy)strategy,
                                  transposed,
                                  tw_max(q.m, 1),
                                  tw_max(q.n, 1),
                                  tw_max(q.k, 1),
                                  0};
        candidate c = {0};
        if (!can_run(&q, &largest))
            continue;
        if (strategy != TW_GEMM_LANES)
            size_blocks(p->target, &q, &largest);
        for (int shared = 0; shared < 2; shared++) {
            const tw_gemm_config before = c.config;
            c.config = largest;
            if (strategy != TW_GEMM_LANES)
                cut_blocks(&q, lanes, shared ? p->target->tiles : 1, &c.config);
            c.config.group = group_for(p->target, &q, lanes, &c.config);
            if (c.config.mc != before.mc || c.config.nc != before.nc)
                TW_TRY(tw_try(p, &c.candidate));
        }
    }
    return TW_OK;
}

static bool applies(const tw_planner *p) {
    return key_of(p)->strategy < 0 ||
           key_of(p)->strategy == p->strategy - tw_gemm_operation.space->strategies;
}

static tw_status build(tw_planner *p, const tw_candidate *c, tw_schedule **out) {
    tw_gemm_schedule *s = tw_schedule_create(sizeof *s, &tw_gemm_operation, p->target);
    if (!s)
        return TW_ERROR_MEMORY;
    *out = &s->schedule;
    s->config = ((const candidate *)c)->config;
    s->problem = oriented(p, s->config.transposed);
    const tw_kernel_set *set = tw_find_kernel_set(p->target->isa, s->problem.dtype);
    const tw_kernel *paired = paired_kernel(p->target, &s->problem, &s->config);
    s->kernels = set->dense;
    s->factors = (paired ? paired->set : set)->dense;
    s->widening = paired ? tw_widening_for(paired) : NULL;
    s->terms = paired ? 2 : 1;
    s->lanes = tw_lanes_of(set);
    s->vector_bytes = tw_isa_vector_bytes(set->isa);
    s->row_blocks = tw_ceil_div(s->problem.m, s->config.mc);
    s->column_blocks = tw_ceil_div(s->problem.n, s->config.nc);
    s->schedule.at_half_peak = !tw_prices_instructions(p->target);
    const int64_t bytes = tw_gemm_block_bytes(s, s->config.mc, s->config.nc);
    const tw_pieces pieces = {s->problem.items * s->row_blocks * s->column_blocks,
                              s->config.group,
                              bytes,
                              bytes,
                              tw_gemm_piece_cycles(s),
                              tw_gemm_scratch_bytes(s)};
    return tw_add_pieces(*out, "multiply", pieces, &s->grain);
}

static tw_status prepare(tw_planner *p) {
    return tw_check_target_type(p->target, key_of(p)->problem.dtype);
}

static const tw_plan_strategy strategies[] = {{"lanes", applies, estimate, .build = build},
                                              {"tiles", applies, estimate, .build = build},
                                              {"dots", applies, estimate, .build = build},
                                              {"packed", applies, estimate, .build = build},
                                              {0}};

static tw_status refuse(const tw_planner *p) {
    static const char *const needs[] = {
        "no dimension above 64",
        "operands of one type, and contiguous rows or columns in the result",
        "operands of one type, and contiguous rows in a and columns in b"};
    _Static_assert(TW_MOST_LANE_ORDER == 64, "the message states the limit");
    const int64_t strategy = key_of(p)->strategy;
    return p->best ? tw_check_fit(p->best)
                   : TW_FAIL(TW_ERROR_VALUE, "the strategy \"%s\" needs %s",
                             strategies[strategy].name, needs[strategy]);
}

static json_t *describe_config(const tw_gemm_config *c) {
    return json_pack("{sb sI sI sI sI}", "transposed", c->transposed, "block_rows",
                     (json_int_t)c->mc, "panel", (json_int_t)c->nc, "band", (json_int_t)c->kc,
                     "group", (json_int_t)c->group);
}

static json_t *describe_candidate(__attribute__((unused)) const tw_planner *p,
                                  const tw_candidate *c) {
    return describe_config(&((const candidate *)c)->config);
}

static json_t *describe(const tw_schedule *schedule) {
    const tw_gemm_schedule *s = (const tw_gemm_schedule *)schedule;
    const tw_gemm_problem *q = &s->problem;
    const bool transposed = s->config.transposed;
    json_t *report = json_pack("{sI sI sI sI ss ss}", "m", (json_int_t)(transposed ? q->n : q->m),
                               "n", (json_int_t)(transposed ? q->m : q->n), "k", (json_int_t)q->k,
                               "items", (json_int_t)q->items, "dtype", tw_dtype_name(q->dtype),
                               "strategy", strategies[s->config.strategy].name);
    tw_merge(&report, describe_config(&s->config));
    return report;
}

static const tw_search_space space = {strategies, sizeof(candidate), prepare, .refuse = refuse,
                                      .describe = describe_candidate};
const tw_operation tw_gemm_operation = {"gemm", &space, tw_run_gemm_task, .describe = describe,
                                        .config_keys =
                                            "strategy transposed block_rows panel band group"};

tw_status tw_schedule_gemm(const tw_gemm_problem *problem, const tw_gemm_options *given,
                           tw_schedule **out) {
    tw_gemm_options options = TW_GEMM_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    key k = {*problem, -1};
    for (int i = 0; options.strategy && strategies[i].name; i++)
        k.strategy = strcmp(options.strategy, strategies[i].name) == 0 ? i : k.strategy;
    if (options.strategy && k.strategy < 0)
        return TW_FAIL(TW_ERROR_VALUE,
                       "strategy is \"%.40s\": use \"lanes\", \"tiles\", \"dots\" or \"packed\"",
                       options.strategy);
    return tw_schedule_for(&(tw_request){&tw_gemm_operation, &k, sizeof k, .target = options.target,
                                         .trace = options.trace},
                           out);
}
