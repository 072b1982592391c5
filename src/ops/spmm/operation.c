/* SpMM's part of the cost model, and its entry in the planner. */
#include "ops/reduce/combine.h"
#include "ops/spmm/task.h"
#include "sparse/product/planner.h"

static bool combines(const tw_product_model *model, const tw_config *config,
                     const tw_layout *layout) {
    (void)model;
    return config->split_rows &&
           (!layout || layout->split_k.combiners[config->parts].first_sum > 0);
}

static tw_footprint multiply_footprint(const tw_product_model *model, const tw_product_task *task) {
    const tw_work *work = task->work;
    const double partial = (double)task->columns * (double)tw_dtype_size(model->problem->partials);
    tw_footprint footprint = tw_band_footprint(model, task);
    if (tw_has_caches(model->target)) {
        footprint.held += work->slots * partial;
        return footprint;
    }
    const double values = tw_value_bytes(model->problem->input, model->analysis->side,
                                         work->block_rows, work->blocks);
    footprint.held = values + work->rows * partial;
    /* They are fetched once, where several slices need them. */
    footprint.exchanged += task->config->n_split > 1 && task->first_pass ? values : 0;
    return footprint;
}

static tw_footprint combine_footprint(const tw_product_model *model, const tw_product_task *task) {
    const tw_work *work = task->work;
    const double columns = (double)task->columns;
    return tw_combine_footprint(model, work->sums * columns, work->terms * columns,
                                work->foreign * columns,
                                tw_combine_scratch_bytes(task->config->kernel->set,
                                                         task->config->panel, task->config->parts));
}

static tw_breakdown combine_cost(const tw_product_model *model, const tw_product_task *task) {
    const tw_work *work = task->work;
    const double columns = (double)task->columns;
    tw_breakdown cost = tw_combine_cost(model, work->sums * columns, work->terms * columns,
                                        work->foreign * columns);
    if (tw_prices_instructions(model->target))
        cost.add_partials += (2 * work->sums + work->terms) * model->target->core[TW_LISTED_ROW];
    return cost;
}

static tw_status finalize(tw_product_schedule *s) {
    const tw_layout *layout = &s->layout;
    const tw_config *config = &layout->config;
    s->slot_bytes = tw_max(tw_widest_slice(config, &s->key.problem), 1) *
                    (int64_t)tw_dtype_size(s->key.problem.partials);
    s->schedule.shared_bytes =
        tw_whole_bytes((double)(config->n_split * layout->split_k.slots) * (double)s->slot_bytes);
    s->schedule.scratch_bytes = tw_scratch_bytes(config, layout->widest_band);
    /* No row has more partials than there are parts. */
    return s->combines
               ? tw_plan_combine(&s->schedule, config->kernel->set, config->panel, config->parts)
               : TW_OK;
}

static tw_status run_trial(const tw_product_schedule *s, const tw_tensor *b, const tw_tensor *c,
                           char *values) {
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(s->key.problem.m, s->key.problem.k, TW_LEFT,
                                (tw_int8_use)s->key.problem.int8, b, c, &problem, &call));
    TW_TRY(tw_bind_spmm(&problem, NULL, &call));
    call.values = values;
    return tw_run_product(s, &call.product, NULL);
}

const tw_product tw_spmm_product = {.operation = {"matmul", &tw_product_space, tw_run_spmm_task,
                                                  tw_describe_product, tw_draw_pattern,
                                                  tw_clear_product, tw_product_config_keys},
                                    .combines = combines,
                                    .multiply_footprint = multiply_footprint,
                                    .combine_footprint = combine_footprint,
                                    .combine_cost = combine_cost,
                                    .finalize = finalize,
                                    .run_trial = run_trial};
