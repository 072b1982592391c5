/* The candidates are tile widths. A wider tile loads less for each FMA, but visits the keys of more
 * block rows. The best width's units are partitioned into runs of equal cost. */
#include <string.h>

#include "ops/attention/attention.h"
#include "plan/planner.h"

/* In FMAs: for a vector of scores, and for transposing a vector of queries or results. */
enum { FMAS_A_WEIGHT = 28, FMAS_A_TRANSPOSE = 16 };

/* A request's key: the problem, and then the layout's runs. */
enum { PROBLEM_WORDS = sizeof(tw_attention_problem) / sizeof(uint32_t) };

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
                     "tile_queries", (json_int_t)s->tiling.width,
                     "n_split", 1, "bands", 1, "passes", 1);
    /* clang-format on */
}

static void clear(tw_schedule *schedule) {
    tw_attention_schedule *s = (tw_attention_schedule *)schedule;
    tw_clear_tiling(&s->tiling);
    free(s->first_units);
}

static const tw_kernel_set *kernels_for(const tw_planner *planner) {
    const tw_attention_problem *p = planner->request->key;
    return tw_find_kernel_set(planner->target->isa,
                              p->input == TW_F64 || p->output == TW_F64 ? TW_F64 : TW_F32);
}

static tw_status tile_layout(const tw_planner *planner, int64_t width, tw_tiling *tiling) {
    const tw_attention_problem *p = planner->request->key;
    *tiling = (tw_tiling){width, p->queries, p->keys, p->block_rows, .causal = p->causal};
    return tw_tile_runs(tiling, (const uint32_t *)(p + 1),
                        (int64_t)(planner->request->key_bytes / sizeof(uint32_t)) - PROBLEM_WORDS);
}

static int64_t count_units(const tw_attention_problem *p, int64_t width) {
    return p->value_depth ? p->items * tw_ceil_div(p->queries, width) : 0;
}

/* Adds a unit's costs to a task. Each element of a key or a value is one load, for all the vectors.
 * A scratchpad holds the unit's queries and results, and receives its keys and values. */
static void price(const tw_planner *planner, const tw_tiling *tiling, int64_t unit, tw_task *task) {
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    const tw_tile_start *start = tw_start_of_unit(p, tiling, unit);
    const int64_t keys = start[1].columns_before - start->columns_before;
    const double depths = (double)(p->depth + p->value_depth), width = (double)tiling->width;
    const double *core = target->core,
                 fma = core[TW_FMA] * width / tw_lanes_of(kernels_for(planner));
    task->cycles.compute +=
        tw_prices_instructions(target)
            ? (double)keys * (depths * (fma + core[TW_SCALAR_LOAD] / 3) + FMAS_A_WEIGHT * fma) +
                  depths * FMAS_A_TRANSPOSE * fma + core[TW_SWEEP]
            : tw_half_peak_cycles(target, p->input, 2 * width * depths * (double)(keys + 1));
    if (!tw_has_caches(target)) {
        const int64_t bytes = keys * (p->depth + p->value_depth) * (int64_t)tw_dtype_size(p->input);
        task->exchange_bytes += bytes;
        task->cycles.exchange += (double)bytes / target->exchange_rate;
        task->held_bytes += tiling->width * tw_attention_row_bytes(p);
    }
}

static tw_task price_all(const tw_planner *planner, const tw_tiling *tiling) {
    tw_task all = {0};
    for (int64_t unit = 0; unit < count_units(planner->request->key, tiling->width); unit++)
        price(planner, tiling, unit, &all);
    return all;
}

/* The width affects rounding, so on cores the estimate ignores the number of threads. */
static tw_status estimate(tw_planner *planner) {
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    const tw_kernel_set *set = kernels_for(planner);
    for (int64_t width = (int64_t)set->attention->most_vectors * tw_lanes_of(set);
         width >= tw_lanes_of(set); width /= 2) {
        tw_tiling tiling;
        const tw_status status = tile_layout(planner, width, &tiling);
        const tw_task all = status == TW_OK ? price_all(planner, &tiling) : (tw_task){0};
        tw_clear_tiling(&tiling);
        TW_TRY(status);
        const int64_t tiles =
            tw_has_caches(target) ? 1 : tw_max(1, tw_min(target->tiles, count_units(p, width)));
        const double cycles = 1 + tw_total(all.cycles) / (double)tiles,
                     bytes = (double)(tw_attention_scratch_bytes(p, set, width) +
                                      tw_ceil_div(all.held_bytes, tiles));
        const config c = {{cycles, bytes, .overfill = bytes / tw_memory_limit(target)}, width};
        TW_TRY(tw_propose(planner, &c.candidate));
    }
    return TW_OK;
}

static tw_status build(tw_planner *planner, const tw_candidate *candidate, tw_schedule **out) {
    const tw_attention_problem *p = planner->request->key;
    const tw_target *target = planner->target;
    const int64_t width = ((const config *)candidate)->width, units = count_units(p, width);
    tw_attention_schedule *s = tw_schedule_create(sizeof *s, &tw_attention_operation, target);
    if (!(*out = (tw_schedule *)s) ||
        !(s->first_units = tw_allocate_zeros(target->tiles + 1, sizeof *s->first_units)))
        return TW_ERROR_MEMORY;
    s->problem = *p;
    s->set = kernels_for(planner);
    TW_TRY(tile_layout(planner, width, &s->tiling));
    TW_TRY(tw_add_stage(*out, "attend"));
    const double all = price_all(planner, &s->tiling).cycles.compute;
    const int64_t tasks = units ? tw_tiles_worth(target, all, units) : 0;
    double assigned = 0;
    for (int64_t i = 0, unit = 0; i < tasks; s->first_units[++i] = unit) {
        const double goal = i + 1 < tasks ? all * (double)(i + 1) / (double)tasks : INFINITY;
        tw_task task = {(int)i, .scratch_bytes = tw_attention_scratch_bytes(p, s->set, width)};
        while (unit < units && assigned + task.cycles.compute < goal)
            price(planner, &s->tiling, unit++, &task);
        assigned += task.cycles.compute;
        TW_TRY(tw_add_task(*out, task));
    }
    s->schedule.divisible = tasks && tw_is_worth_stealing(target, all / (double)tasks);
    s->schedule.at_half_peak = !tw_prices_instructions(target);
    s->schedule.own_bytes = s->tiling.starts.capacity * (int64_t)sizeof(tw_tile_start) +
                            s->tiling.spans.capacity * (int64_t)sizeof(tw_column_span);
    return TW_OK;
}

static json_t *describe_config(const tw_planner *planner, const tw_candidate *candidate) {
    (void)planner;
    const config *c = (const config *)candidate;
    return json_pack("{sI}", "tile_queries", (json_int_t)c->width);
}

static const tw_plan_strategy strategies[] = {
    {.name = "query tiles", .estimate = estimate, .build = build}, {0}};
static const tw_search_space space = {
    .strategies = strategies, .candidate_bytes = sizeof(config), .describe = describe_config};
const tw_operation tw_attention_operation = {"attention", &space, tw_run_attention_task,
                                             describe,    NULL,   clear};

/* An axis along which the layout is broadcast is encoded once. */
static tw_status make_key(const tw_attention_problem *p, const tw_tensor *layout, tw_array *key) {
    if (!tw_array_extend(key, PROBLEM_WORDS, sizeof(uint32_t)))
        return TW_ERROR_MEMORY;
    memcpy(key->items, p, sizeof *p);
    tw_tensor distinct = *layout;
    for (int axis = 0; axis < layout->rank - 2; axis++)
        distinct.shape[axis] = layout->strides[axis] ? layout->shape[axis] : 1;
    return count_units(p, 1) ? tw_encode_runs(&distinct, p->block_columns, key) : TW_OK;
}

tw_status tw_schedule_attention(const tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *given, tw_attention_schedule **out) {
    tw_attention_problem p;
    tw_attention_options options = TW_ATTENTION_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    TW_TRY(tw_check_attention(call, &p));
    const tw_tensor dense = tw_matrix_view("\1", TW_BOOL, p.queries > 0, p.keys > 0);
    if (!layout)
        options.block_rows = options.block_columns = 0;
    TW_TRY(tw_check_attention_layout(layout ? layout : &dense, &options, &p));
    if (options.target)
        TW_TRY(tw_check_target_type(options.target, p.output == TW_F64 ? TW_F64 : p.input));
    tw_array key = {0};
    tw_status status = make_key(&p, layout ? layout : &dense, &key);
    if (status == TW_OK)
        status = tw_schedule_for(&(tw_request){&tw_attention_operation, key.items,
                                               (size_t)key.count * sizeof(uint32_t),
                                               .target = options.target},
                                 (tw_schedule **)out);
    free(key.items);
    return status;
}
