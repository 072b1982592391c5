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

/* Inverts the layout's places: for each place in the stream, its entry, or -1. */
static tw_status finalize(tw_product_schedule *s) {
    tw_layout *layout = &s->layout;
    const tw_config *config = &layout->config;
    const int64_t places = tw_layout_places(layout);
    const size_t size = tw_dtype_size(layout->place_type);
    void *origins = tw_allocate(places, size);
    if (!origins)
        return TW_ERROR_MEMORY;
    memset(origins, -1, (size_t)places * size);
    for (int64_t entry = 0; entry < layout->entries; entry++)
        tw_set_index(origins, layout->place_type,
                     tw_get_index(layout->places, layout->place_type, entry), entry);
    free(layout->places);
    layout->places = origins;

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
