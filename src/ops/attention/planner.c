/* A wider tile loads less for each FMA, but meets the keys of more block rows. Each width is tiled
 * and priced, and the units of the cheapest are dealt to the cores in runs of equal cost. */
#include "ops/attention/planner.h"

#include "format/mask.h"
#include "format/tensor.h"
#include "ops/attention/task.h"

/* In FMAs: for each vector of scores, and for each vector that a tile turns on its way in or out.
 */
enum { FMAS_A_WEIGHT = 28, FMAS_A_TURN = 16 };

static json_t *describe(const tw_schedule *schedule) {
    const tw_attention_schedule *s = (const tw_attention_schedule *)schedule;
    const tw_attention_problem *p = &s->problem;
    /* clang-format off */
    return json_pack("{sI sI sI sI sI ss s[II] sb sf ss+ sI si si si}",
                     "items", (json_int_t)p->items,
                     "queries", (json_int_t)p->queries,
                     "keys", (json_int_t)p->keys,
                     "depth", (json_int_t)p->depth,
                     "value_depth", (json_int_t)p->value_depth,
                     "dtype", tw_dtype_name(p->input),
                     "block_size", (json_int_t)s->options.block_rows, (json_int_t)s->options.block_columns,
                     "causal", s->options.causal,
                     "scale", s->options.scale,
                     "kernel", "attention-", tw_isa_name(s->set->isa),
                     "tile_queries", (json_int_t)s->tiling.width,
                     "n_split", 1,
                     "bands", 1,
                     "passes", 1);
    /* clang-format on */
}

static void clear(tw_schedule *schedule) {
    tw_attention_schedule *s = (tw_attention_schedule *)schedule;
    tw_clear_tiling(&s->tiling);
    free(s->layout_of);
    free(s->first_units);
    free(s->counting);
}

const tw_operation tw_attention_operation = {"attention", NULL, tw_attend, describe, NULL, clear};

/* Of the tiles from `start` on. Each element of a key or a value is one load, for all the vectors.
 */
static double cycles_of(const tw_attention_schedule *s, int64_t width, const tw_tile_start *start,
                        int64_t tiles) {
    const double *price = s->schedule.target.core,
                 depths = (double)(s->problem.depth + s->problem.value_depth);
    const double vectors = (double)width / tw_lanes_of(s->set);
    const double keys = (double)(start[tiles].keys_before - start->keys_before);
    return keys * (depths * (vectors * price[TW_FMA] + price[TW_SCALAR_LOAD] / 3) +
                   vectors * FMAS_A_WEIGHT * price[TW_FMA]) +
           (double)tiles * (depths * vectors * FMAS_A_TURN * price[TW_FMA] + price[TW_SWEEP]);
}

static tw_status choose_width(tw_attention_schedule *s, tw_pattern *const *layouts, int64_t count) {
    double least = INFINITY;
    for (int vectors = s->set->attention->most_vectors; vectors > 0; vectors /= 2) {
        tw_tiling tiling = {.width = (int64_t)vectors * tw_lanes_of(s->set)};
        tw_status status = TW_OK;
        for (int64_t i = 0; status == TW_OK && i < count; i++)
            status = tw_add_layout(&tiling, layouts[i], &s->problem, &s->options);
        const double cycles = status == TW_OK ? cycles_of(s, tiling.width, tw_start_at(&tiling, 0),
                                                          tiling.starts.count - 1)
                                              : least;
        tw_clear_tiling(cycles < least ? &s->tiling : &tiling);
        s->tiling = cycles < least ? tiling : s->tiling;
        least = fmin(least, cycles);
        TW_TRY(status);
    }
    s->tiles = tw_ceil_div(s->problem.queries, s->tiling.width);
    return TW_OK;
}

/* An axis along which the layout does not change has one. */
static tw_status tile_layouts(tw_attention_schedule *s, const tw_tensor *q,
                              const tw_tensor *given) {
    tw_tensor layout = *given;
    int64_t count = 1;
    for (int axis = 0; axis < layout.rank - 2; axis++)
        count *= layout.shape[axis] = layout.strides[axis] ? layout.shape[axis] : 1;
    for (int64_t item = 0; item < s->problem.items; item++) {
        s->layout_of[item] = 0;
        for (int64_t axis = layout.rank - 3, rest = item, step = 1; axis >= 0;
             step *= layout.shape[axis--]) {
            const int64_t length = q->shape[axis + q->rank - layout.rank];
            s->layout_of[item] += rest % length % layout.shape[axis] * step;
            rest /= length;
        }
    }
    tw_pattern **patterns = tw_allocate_zeros(count, sizeof(tw_pattern *));
    tw_status status = patterns ? TW_OK : TW_ERROR_MEMORY;
    for (int64_t i = 0; status == TW_OK && i < count; i++)
        status = (patterns[i] = tw_pattern_of_mask(&layout, tw_item_at(&layout, i)))
                     ? TW_OK
                     : TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = choose_width(s, patterns, count);
    for (int64_t i = 0; patterns && i < count; i++)
        tw_release(patterns[i]);
    free((void *)patterns);
    return status;
}

static tw_status add_tasks(tw_attention_schedule *s) {
    const int64_t units = s->problem.items * s->tiles;
    double all = 0, dealt = 0;
    for (int64_t unit = 0; unit < units; unit++)
        all += cycles_of(s, s->tiling.width, tw_start_of_unit(s, unit), 1);
    const int64_t tasks = tw_tiles_worth(&s->schedule.target, all, units);
    for (int64_t task = 0, unit = 0; task < tasks; task++) {
        const double before = dealt, goal = all * (double)(task + 1) / (double)tasks;
        while (unit < units && (dealt < goal || task + 1 == tasks))
            dealt += cycles_of(s, s->tiling.width, tw_start_of_unit(s, unit++), 1);
        s->first_units[task + 1] = unit;
        TW_TRY(
            tw_add_task(&s->schedule, (tw_task){.tile = (int)task,
                                                .cycles.compute = dealt - before,
                                                .scratch_bytes = tw_attention_scratch_bytes(s)}));
    }
    s->schedule.divisible = tw_is_worth_stealing(&s->schedule.target, all / (double)tasks);
    s->schedule.own_bytes = s->tiling.starts.count * (int64_t)sizeof(tw_tile_start) +
                            s->tiling.spans.count * (int64_t)sizeof(tw_key_span) +
                            s->problem.items * (int64_t)sizeof(int64_t);
    return TW_OK;
}

static tw_status plan(tw_attention_schedule *s, const tw_tensor *q, const tw_tensor *layout) {
    const tw_attention_problem *p = &s->problem;
    TW_TRY(tw_add_stage(&s->schedule, "attend"));
    if (!p->items || !p->queries || !p->value_depth)
        return TW_OK;
    s->layout_of = tw_allocate(p->items, sizeof *s->layout_of);
    s->first_units = tw_allocate_zeros(s->schedule.target.tiles + 1, sizeof *s->first_units);
    s->counting = tw_allocate(p->depth, sizeof *s->counting);
    if (!s->layout_of || !s->first_units || !s->counting)
        return TW_ERROR_MEMORY;
    for (int32_t i = 0; i < p->depth; i++)
        s->counting[i] = i;
    TW_TRY(tile_layouts(s, q, layout));
    return add_tasks(s);
}

tw_status tw_schedule_attention(const tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *given, tw_attention_schedule **out) {
    tw_attention_problem problem;
    tw_attention_options options = TW_ATTENTION_OPTIONS_INIT;
    tw_target host;
    TW_TRY(tw_take_options(&options, given, "options"));
    TW_TRY(tw_pose_attention(call, &problem));
    TW_TRY(tw_settle_attention(&problem, call->q, layout, &options));
    TW_TRY(tw_host_target(&host));
    tw_attention_schedule *s = tw_schedule_create(sizeof *s, &tw_attention_operation, &host);
    if (!s)
        return TW_ERROR_MEMORY;
    s->problem = problem;
    s->options = options;
    s->set = tw_find_kernel_set(
        host.isa, problem.input == TW_F64 || problem.output == TW_F64 ? TW_F64 : TW_F32);
    const tw_status status = plan(s, call->q, layout);
    if (status == TW_OK)
        *out = s;
    else
        tw_release(s);
    return status;
}
