/* In a scratchpad a task costs what it fetches, its kernel's figures, and what it sends.
 * Partial results are priced by the one model of reductions, on every target. */
#include "sparse/product/cost.h"

#include "plan/reduction_cost.h"

tw_cycles tw_cycles_of(const tw_breakdown *c) {
    return (tw_cycles){c->fetch_b + c->fetch_values + c->exchange_partials + c->place + c->barriers,
                       c->kernel + c->clear, c->add_partials};
}

void tw_add_cost(tw_breakdown *sum, const tw_breakdown *cost, double times) {
    sum->fetch_b += times * cost->fetch_b;
    sum->fetch_values += times * cost->fetch_values;
    sum->kernel += times * cost->kernel;
    sum->clear += times * cost->clear;
    sum->place += times * cost->place;
    sum->exchange_partials += times * cost->exchange_partials;
    sum->add_partials += times * cost->add_partials;
    sum->barriers += times * cost->barriers;
}

tw_product_task tw_widest_task(const tw_product_model *model, const tw_config *config,
                               const tw_work *work) {
    return (tw_product_task){config, work, tw_widest_slice(config, model->problem),
                             config->n_split - 1, true};
}

const tw_kernel_figures *tw_figures_for(const tw_product_model *model) {
    return model->product->sampled
               ? NULL
               : tw_find_figures(model->target, model->analysis->side, model->problem->input);
}

/* Workers share the rows at side 1, and the columns otherwise. */
static void price_by_figures(const tw_product_model *model, const tw_product_task *task,
                             tw_breakdown *cost) {
    const tw_target *target = model->target;
    const tw_kernel_figures *f = tw_figures_for(model);
    const double workers = (double)target->workers, side = (double)model->analysis->side;
    double r = task->work->block_rows, w = (double)task->columns;
    const double z = task->work->blocks, bands = (double)task->config->bands;
    if (!f) {
        cost->kernel = tw_half_peak_cycles(target, model->problem->input, 2 * z * side * side * w);
        return;
    }
    const double sums = task->work->rows * w * (double)tw_dtype_size(model->problem->partials);
    if (f->clear > 0)
        cost->clear = workers * (f->clear + ceil(sums / (workers * target->level[0].rate)));
    if (f->side == 1)
        r = workers * ceil(r / workers);
    else
        w = workers * ceil(w / workers);
    cost->kernel = bands * (f->setup + r * (f->row + w * f->row_column)) +
                   z * (f->block + w * f->block_column);
}

static double placing(const tw_product_model *model, double results) {
    return results * (double)tw_dtype_size(model->problem->output) / model->target->exchange_rate;
}

tw_breakdown tw_multiply_cost(const tw_product_model *model, const tw_product_task *task,
                              double limit) {
    const tw_target *target = model->target;
    const tw_work *work = task->work;
    tw_breakdown cost = {0};
    if (task->columns == 0 || work->rows == 0)
        return cost;
    if (tw_prices_instructions(target))
        cost = tw_core_cost(model, task, limit);
    else
        price_by_figures(model, task, &cost);
    if (tw_prices_instructions(target) && tw_has_caches(target))
        return cost;
    /* Neighbours on a bus share a fetch only if both take their whole range. Strips have none. */
    const bool shared = target->bus_tiles > 1 && work->range > 0;
    const double rows = shared ? fmax(work->range, work->packed_rows) / (double)target->bus_tiles
                               : work->packed_rows;
    const double row = (double)task->columns * (double)tw_dtype_size(model->problem->input);
    const double exchanged = model->product->multiply_footprint(model, task).exchanged;
    cost.fetch_b = rows * row / target->exchange_rate;
    cost.fetch_values = (exchanged - work->packed_rows * row) / target->exchange_rate;
    if (!model->product->sampled)
        cost.place = placing(model, (work->rows - work->slots) * (double)task->columns);
    else if (!model->product->combines(model, task->config, NULL))
        cost.place = placing(model, work->steps * task->config->kernel->rows);
    return cost;
}

tw_breakdown tw_combine_cost(const tw_product_model *model, double sums, double terms,
                             double foreign) {
    if (sums == 0)
        return (tw_breakdown){0};
    const tw_dtype partials = model->problem->partials;
    const tw_cycles cycles = tw_price_reduction(
        model->target, &(tw_reduce_work){TW_SUM, partials, false, sums, terms / sums,
                                         foreign * (double)tw_dtype_size(partials)});
    return (tw_breakdown){.exchange_partials = cycles.exchange,
                          .add_partials = cycles.compute,
                          .place = placing(model, sums)};
}
