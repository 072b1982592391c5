/* SDDMM's part of the cost model, and its entry in the planner. A scratchpad holds a part's
 * offsets, its rows of X and of B, and its results. */
#include "ops/reduce/combine.h"
#include "ops/sddmm/task.h"
#include "sparse/product/planner.h"

static bool combines(const tw_product_model *model, const tw_config *config,
                     const tw_layout *layout) {
    (void)layout;
    return config->n_split * config->passes > 1 || model->problem->n > config->panel;
}

static double results_of(const tw_product_task *task) {
    return ceil(task->work->steps) * task->config->kernel->rows;
}

static tw_footprint multiply_footprint(const tw_product_model *model, const tw_product_task *task) {
    const tw_work *work = task->work;
    const double x =
        work->rows * (double)task->columns * (double)tw_dtype_size(model->problem->input);
    const double results = results_of(task) * (double)tw_dtype_size(model->problem->partials);
    tw_footprint footprint = tw_band_footprint(model, task);
    footprint.exchanged += x;
    if (!tw_has_caches(model->target))
        footprint.held = tw_offset_bytes(work->block_rows, work->blocks) + x + results;
    else if (combines(model, task->config, NULL))
        footprint.held += results;
    return footprint;
}

/* The results that this task adds up in the combine stage. */
static double collected(const tw_product_task *task) {
    const int64_t all = (int64_t)results_of(task), n_split = task->config->n_split;
    return (double)(tw_share(all, n_split, task->slice + 1) - tw_share(all, n_split, task->slice));
}

static tw_footprint combine_footprint(const tw_product_model *model, const tw_product_task *task) {
    const double sums = combines(model, task->config, NULL) ? collected(task) : 0,
                 slices = (double)task->config->n_split;
    return tw_combine_footprint(model, sums, sums * slices, sums * (slices - 1),
                                tw_combine_scratch_bytes(task->config->kernel->set,
                                                         TW_RESULTS_AT_ONCE,
                                                         task->config->n_split));
}

static tw_breakdown combine_cost(const tw_product_model *model, const tw_product_task *task) {
    const double sums = collected(task), slices = (double)task->config->n_split;
    return tw_combine_cost(model, sums, sums * slices, sums * (slices - 1));
}

/* Inverts the layout's places: for each result, in the kernel's order, its entry or -1. A layout
 * counts a group's places step by step, and a kernel row by row. */
static tw_status list_origins(tw_layout *layout) {
    const int64_t places = tw_layout_places(layout), height = layout->config.kernel->rows;
    const tw_dtype type = layout->place_type;
    void *by_steps = tw_allocate(places, tw_dtype_size(type));
    if (!by_steps)
        return TW_ERROR_MEMORY;
    memset(by_steps, -1, (size_t)places * tw_dtype_size(type));
    for (int64_t entry = 0; entry < layout->entries; entry++)
        tw_set_index(by_steps, type, tw_get_index(layout->places, type, entry), entry);
    free(layout->places);
    layout->places = height == 1 ? by_steps : tw_allocate(places, tw_dtype_size(type));
    if (height == 1)
        return TW_OK;
    const uint32_t *steps = layout->steps.items;
    for (int64_t first = 0, to = 0; layout->places && to < places; first = to, steps++)
        for (int64_t r = 0; r < height; r++)
            for (int64_t step = 0; step < *steps; step++)
                tw_set_index(layout->places, type, to++,
                             tw_get_index(by_steps, type, first + step * height + r));
    free(by_steps);
    return layout->places ? TW_OK : TW_ERROR_MEMORY;
}

/* The first of some origins that is an entry. -1 unless those that are entries are consecutive. */
static int32_t start_of_run(const int32_t *origins, int64_t count) {
    int32_t start = 0, next = -1;
    for (int64_t i = 0; i < count; i++) {
        if (origins[i] >= 0 && next < 0)
            start = next = origins[i];
        if (origins[i] >= 0 && origins[i] != next++)
            return -1;
    }
    return start;
}

/* If each row of each group is a run of entries, the runs' starts replace the origins. */
static tw_status list_starts(tw_product_schedule *s) {
    tw_layout *layout = &s->layout;
    int32_t *starts = tw_allocate(layout->rows.count, sizeof *starts);
    if (!starts)
        return TW_ERROR_MEMORY;
    const int32_t *origins = layout->places;
    bool runs = true;
    for (int64_t group = 0, i = 0; runs && group < layout->steps.count; group++) {
        const int64_t steps = ((const uint32_t *)layout->steps.items)[group];
        for (int r = 0; r < layout->config.kernel->rows; r++, origins += steps)
            runs &= (starts[i++] = start_of_run(origins, steps)) >= 0;
    }
    free(runs ? layout->places : starts);
    if (runs) {
        s->stores_in_place = true;
        s->schedule.own_bytes -=
            (tw_layout_places(layout) - layout->rows.count) * (int64_t)sizeof *starts;
        layout->places = starts;
    }
    return TW_OK;
}

static tw_status finalize(tw_product_schedule *s) {
    tw_layout *layout = &s->layout;
    const tw_config *config = &layout->config;
    const int64_t places = tw_layout_places(layout);
    TW_TRY(list_origins(layout));
    if (!s->combines && s->key.problem.output == config->kernel->types.c &&
        layout->place_type == TW_I32)
        TW_TRY(list_starts(s));

    int64_t steps = 0;
    for (int64_t group = 0; group < layout->steps.count; group++)
        steps = tw_max(steps, ((const uint32_t *)layout->steps.items)[group]);
    s->slot_bytes = tw_scratch_size(places * (int64_t)tw_dtype_size(s->key.problem.partials));
    s->schedule.shared_bytes =
        s->combines ? tw_whole_bytes((double)config->n_split * (double)s->slot_bytes) : 0;
    s->schedule.scratch_bytes =
        tw_sddmm_scratch_bytes(config, layout->widest_band, steps * config->kernel->rows);
    return s->combines ? tw_plan_combine(&s->schedule, config->kernel->set, TW_RESULTS_AT_ONCE,
                                         config->n_split)
                       : TW_OK;
}

static tw_status run_trial(const tw_product_schedule *s, const tw_tensor *b, const tw_tensor *x,
                           char *results) {
    tw_sddmm_call call = tw_sddmm_call_for(b, x, 1, results);
    return tw_run_product(s, &call.product, NULL);
}

const tw_product tw_sddmm_product = {.operation = {"sddmm", &tw_product_space, tw_run_sddmm_task,
                                                   tw_describe_product, tw_draw_pattern,
                                                   tw_clear_product, tw_product_config_keys},
                                     .sampled = true,
                                     .combines = combines,
                                     .multiply_footprint = multiply_footprint,
                                     .combine_footprint = combine_footprint,
                                     .combine_cost = combine_cost,
                                     .finalize = finalize,
                                     .run_trial = run_trial};
