/* The candidates are tile widths. A wider tile loads less for each FMA, but visits the keys of more
 * block rows. The best width's units are partitioned into runs of equal cost. */
#include <string.h>

#include "ops/attention/attention.h"
#include "plan/planner.h"

/* In FMAs: for a vector of scores, and for transposing a vector of queries or results. */
enum { FMAS_A_WEIGHT = 28, FMAS_A_TRANSPOSE = 16 };

/* A request's key is the problem, and then the layout's runs. */
enum { PROBLEM_WORDS = sizeof(tw_attention_problem) / sizeof(uint32_t) };

typedef struct {
    tw_tensor layout;         /* with each distinct matrix once */
    tw_array transposed_runs; /* for the pass at the keys */
} context;

typedef struct {
    tw_candidate candidate;
    int64_t width;
} config;

static json_t *describe(const tw_schedule *schedule) {
    const tw_attention_schedule *s = (const tw_attention_schedule *)schedule;
    const tw_attention_problem *p = &s->problem;
    /* clang-format off */
    return json_pack("{sI sI sI sI sI ss s[II] sb sf ss+ sI si si si}",
                     "items", (json_int_t)p->items,
                     "queries", (json_int_t)p->queries, "keys", (json_int_t)p->keys,
                     "depth", (json_int_t)p->depth, "value_depth", (json_int_t)p->value_depth,
                     "dtype", tw_dtype_name(p->input),
                     "block_size", (json_int_t)p->block_rows, (json_int_t)p->block_columns,
                     "causal", p->causal, "scale", p->scale,
                     "kernel", "attention-", tw_isa_name(s->set->isa),
                     "tile_queries", (json_int_t)s->tilings[0].width,
                     "n_split", 1, "bands", 1, "passes", 1);
    /* clang-format on */
}

static void clear(tw_schedule *schedule) {
    tw_attention_schedule *s = (tw_attention_schedule *)schedule;
    tw_clear_tiling(&s->tilings[0]);
    tw_clear_tiling(&s->tilings[1]);
    free(s->units);
}

static const tw_kernel_set *kernels_for(const tw_planner *planner) {
    const tw_attention_problem *p = planner->request->key;
    return tw_find_kernel_set(planner->target->isa,
                              p->input == TW_F64 || p->output == TW_F64 ? TW_F64 : TW_F32);
}

static bool has_results(const tw_attention_problem *p) {
    return p->items && (p->backward || p->value_depth);
}

static tw_status prepare(tw_planner *planner) {
    const tw_attention_problem *p = planner->request->key;
    context *c = planner->request->context;
    if (!p->backward || !has_results(p))
        return TW_OK;
    tw_tensor transposed = c->layout;
    for (int i = 1, rank = transposed.rank; i <= 2; i++) {
        transposed.shape[rank - i] = c->layout.shape[rank + i - 3];
        transposed.strides[rank - i] = c->layout.strides[rank + i - 3];
    }
    return tw_encode_runs(&transposed, p->block_rows, &c->transposed_runs);
}

static tw_status tile_layout(const tw_planner *planner, int stage, int64_t width,
                             tw_tiling *tiling) {
    const tw_attention_problem *p = planner->request->key;
    const tw_array *transposed = &((const context *)planner->request->context)->transposed_runs;
    if (stage) {
        *tiling = (tw_tiling){width, p->keys, p->queries, p->block_columns, .upper = p->causal};
        return tw_tile_runs(tiling, transposed->items, transposed->count);
    }
    *tiling = (tw_tiling){width, p->queries, p->keys, p->block_rows, .lower = p->causal};
    return tw_tile_runs(tiling, (const uint32_t *)(p + 1),
                        (int64_t)(planner->request->key_bytes / sizeof(uint32_t)) - PROBLEM_WORDS);
}

static int count_stages(const tw_planner *planner) {
    const tw_attention_problem *p = planner->request->key;
    return 1 + (p->backward && !tw_has_few_queries(p, kernels_for(planner)));
}

static int64_t count_tiles(const tw_attention_problem *p, const tw_tiling *tiling) {
    return has_results(p) ? p->items * tw_tiles_in_item(tiling) : 0;
}

/* Adds a tile's cost to a task. A tile broadcasts each element of a key or a value once, for all
 * its vectors, and a single query loads them in vectors. A backward stage does about twice the
 * forward one's products. A scratchpad holds the tile's own rows, and receives those that it
 * visits. */
static void price(const tw_planner *planner, const tw_tiling *tiling, int64_t number,
                  tw_task *task) {
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    const tw_kernel_set *set = kernels_for(planner);
    const tw_tile_start *start = tw_start_of_tile(p, tiling, number);
    const int64_t first = number % tw_tiles_in_item(tiling) * tiling->width,
                  count = tw_min(tiling->width, tiling->rows - first),
                  lanes = tw_lanes_for(p, set, count),
                  visited = start[1].columns_before - start->columns_before;
    const double *core = target->core, rows = (double)visited,
                 depths = (double)((p->depth + p->value_depth) * (1 + p->backward)),
                 vectors = (double)(lanes > 1 ? lanes : count) / tw_lanes_of(set),
                 fma = vectors * core[TW_FMA],
                 loads = lanes > 1 ? core[TW_SCALAR_LOAD] / 3 : 4 * vectors * core[TW_VECTOR_LOAD];
    task->cycles.compute +=
        tw_prices_instructions(target)
            ? rows * (depths * (fma + loads) + FMAS_A_WEIGHT * fma) +
                  depths * FMAS_A_TRANSPOSE * fma + core[TW_SWEEP]
            : tw_half_peak_cycles(target, p->input, 2 * (double)count * depths * (rows + 1));
    if (!tw_has_caches(target)) {
        const int64_t bytes =
            visited * (p->depth + p->value_depth) * (int64_t)tw_dtype_size(p->input);
        task->exchange_bytes += bytes;
        task->cycles.exchange += (double)bytes / target->exchange_rate;
        task->held_bytes += count * tw_attention_row_bytes(p);
    }
}

static tw_task price_all(const tw_planner *planner, const tw_tiling *tiling) {
    tw_task all = {0};
    for (int64_t number = 0; number < count_tiles(planner->request->key, tiling); number++)
        price(planner, tiling, number, &all);
    return all;
}

/* The width affects rounding, so on cores the estimate ignores the number of threads. */
static tw_status propose(tw_planner *planner, int64_t width) {
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    double cycles = 1, bytes = 0;
    for (int stage = 0; stage < count_stages(planner); stage++) {
        tw_tiling tiling;
        const tw_status status = tile_layout(planner, stage, width, &tiling);
        const tw_task all = status == TW_OK ? price_all(planner, &tiling) : (tw_task){0};
        tw_clear_tiling(&tiling);
        TW_TRY(status);
        const int64_t tiles =
            tw_has_caches(target) ? 1 : tw_max(1, tw_min(target->tiles, count_tiles(p, &tiling)));
        cycles += tw_total(all.cycles) / (double)tiles;
        bytes = fmax(bytes, (double)all.held_bytes / (double)tiles +
                                (double)tw_attention_scratch_bytes(p, kernels_for(planner), &tiling,
                                                                   stage, false));
    }
    const config c = {{cycles, bytes, .overfill = bytes / tw_memory_limit(target)}, width};
    return tw_propose(planner, &c.candidate);
}

static tw_status estimate(tw_planner *planner) {
    const tw_kernel_set *set = kernels_for(planner);
    for (int vectors = set->attention->most_vectors; vectors > 0; vectors /= 2)
        TW_TRY(propose(planner, (int64_t)vectors * tw_lanes_of(set)));
    return TW_OK;
}

/* Whole items take five products, where two stages take seven. They pay unless they would leave
 * too many cores idle. */
static bool goes_by_items(const tw_planner *planner, const tw_tiling *tiling) {
    const tw_attention_problem *p = planner->request->key;
    const int64_t tiles = count_tiles(p, tiling);
    if (count_stages(planner) == 1 || !tiles || !tw_has_caches(planner->target))
        return false;
    const int64_t cores =
        tw_tiles_worth(planner->target, price_all(planner, tiling).cycles.compute, INT64_MAX);
    return 5 * tw_round_up(p->items, cores) <= 7 * p->items;
}

static tw_status add_tasks(const tw_planner *planner, tw_attention_schedule *s, int stage) {
    const tw_tiling *tiling = &s->tilings[stage];
    const double all = price_all(planner, tiling).cycles.compute;
    const int64_t each = s->by_items ? tw_tiles_in_item(tiling) : 1,
                  units = count_tiles(&s->problem, tiling) / each,
                  tasks = units ? tw_tiles_worth(planner->target, all, units) : 0,
                  scratch =
                      tw_attention_scratch_bytes(&s->problem, s->set, tiling, stage, s->by_items);
    double assigned = 0;
    for (int64_t i = 0, unit = 0; i < tasks; i++) {
        const double goal = i + 1 < tasks ? all * (double)(i + 1) / (double)tasks : INFINITY;
        tw_task task = {(int)i, .scratch_bytes = scratch};
        s->units[s->schedule.tasks.count].first = unit;
        for (; unit < units && assigned + task.cycles.compute < goal; unit++)
            for (int64_t number = unit * each; number < (unit + 1) * each; number++)
                price(planner, tiling, number, &task);
        s->units[s->schedule.tasks.count].end = unit;
        assigned += task.cycles.compute;
        TW_TRY(tw_add_task(&s->schedule, task));
    }
    s->schedule.divisible |= tasks && tw_is_worth_stealing(planner->target, all / (double)tasks);
    s->schedule.own_bytes += tiling->starts.capacity * (int64_t)sizeof(tw_tile_start) +
                             tiling->spans.capacity * (int64_t)sizeof(tw_column_span);
    return TW_OK;
}

static tw_status build(tw_planner *planner, const tw_candidate *candidate, tw_schedule **out) {
    static const char *const names[] = {"attend", "at queries", "at keys"};
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    tw_attention_schedule *s = tw_schedule_create(sizeof *s, &tw_attention_operation, target);
    if (!(*out = (tw_schedule *)s) ||
        !(s->units = tw_allocate(2 * target->tiles, sizeof *s->units)))
        return TW_ERROR_MEMORY;
    s->problem = *p;
    s->set = kernels_for(planner);
    s->schedule.at_half_peak = !tw_prices_instructions(target);
    for (int stage = 0; stage < count_stages(planner) && !s->by_items; stage++) {
        TW_TRY(tile_layout(planner, stage, ((const config *)candidate)->width, &s->tilings[stage]));
        s->by_items = stage == 0 && goes_by_items(planner, s->tilings);
        TW_TRY(tw_add_stage(*out, names[p->backward + stage]));
        TW_TRY(add_tasks(planner, s, stage));
    }
    if (p->backward && !s->by_items)
        s->schedule.shared_bytes = p->items * p->queries * TW_STATISTICS * tw_real_bytes(s->set);
    return TW_OK;
}

static json_t *describe_config(const tw_planner *planner, const tw_candidate *candidate) {
    (void)planner;
    const config *c = (const config *)candidate;
    return json_pack("{sI}", "tile_queries", (json_int_t)c->width);
}

static const tw_plan_strategy strategies[] = {
    {.name = "query tiles", .estimate = estimate, .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(config),
                                      .prepare = prepare,
                                      .describe = describe_config};
const tw_operation tw_attention_operation = {
    "attention", &space,         tw_run_attention_task,
    describe,    .clear = clear, .config_keys = "kernel tile_queries n_split bands passes"};

/* An axis along which the layout is broadcast is encoded once. */
static tw_status make_key(const tw_attention_problem *p, tw_tensor *layout, tw_array *key) {
    if (!tw_array_extend(key, PROBLEM_WORDS, sizeof(uint32_t)))
        return TW_ERROR_MEMORY;
    memcpy(key->items, p, sizeof *p);
    for (int axis = 0; axis < layout->rank - 2; axis++)
        layout->shape[axis] = layout->strides[axis] ? layout->shape[axis] : 1;
    return has_results(p) ? tw_encode_runs(layout, p->block_columns, key) : TW_OK;
}

tw_status tw_schedule_attention(tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *given, tw_attention_schedule **out) {
    tw_attention_problem p;
    tw_attention_options options = TW_ATTENTION_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    TW_TRY(tw_check_attention(call, &p));
    context c = {.layout =
                     layout ? *layout : tw_matrix_view("\1", TW_BOOL, p.queries > 0, p.keys > 0)};
    if (!layout)
        options.block_rows = options.block_columns = 0;
    TW_TRY(tw_check_attention_layout(&c.layout, &options, &p));
    if (options.bias)
        TW_TRY(tw_take_attention_bias(options.bias, &p, call));
    if (options.target)
        TW_TRY(tw_check_target_type(options.target, p.output == TW_F64 ? TW_F64 : p.input));
    tw_array key = {0};
    tw_status status = make_key(&p, &c.layout, &key);
    if (status == TW_OK)
        status = tw_schedule_for(&(tw_request){&tw_attention_operation, key.items,
                                               (size_t)key.count * sizeof(uint32_t), &c,
                                               .target = options.target},
                                 (tw_schedule **)out);
    free(c.transposed_runs.items);
    free(key.items);
    return status;
}
