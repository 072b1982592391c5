/* The bytes that a product's tasks hold and move. A tile with caches holds what our kernels use. A
 * scratchpad is described in its own terms, whichever kernel stands in for it here: values and rows
 * of B in the operands' type, a 16-bit offset per block, and a row of results per row touched. */
#include "sparse/product/cost.h"

static double size_of(tw_dtype dtype) {
    return (double)tw_dtype_size(dtype);
}

double tw_offset_bytes(double block_rows, double blocks) {
    return 2 * blocks + 4 * block_rows;
}

double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks) {
    return blocks * (double)(side * side) * size_of(dtype) + tw_offset_bytes(block_rows, blocks);
}

tw_footprint tw_band_footprint(const tw_product_model *model, const tw_product_task *task) {
    const tw_work *work = task->work;
    const double row = (double)task->columns * size_of(model->problem->input);
    const int64_t band = tw_widest_band((int64_t)ceil(work->used), task->config->bands);
    if (!tw_has_caches(model->target))
        return (tw_footprint){0, (double)band * row, work->packed_rows * row};
    return (tw_footprint){tw_stream_bytes(task->config, work),
                          (double)tw_scratch_bytes(task->config, band),
                          work->packed_rows * task->config->kernel->run * row};
}

tw_footprint tw_combine_footprint(const tw_product_model *model, double sums, double terms,
                                  double foreign, int64_t scratch_bytes) {
    const double partial = size_of(model->problem->partials);
    return (tw_footprint){terms * partial + sums * size_of(model->problem->output),
                          tw_has_caches(model->target) && sums > 0 ? (double)scratch_bytes : 0,
                          foreign * partial};
}

/* With more slices than tiles, a tile takes several in turn. */
static double peak_of(const tw_product_model *model, const tw_config *config,
                      tw_footprint footprint) {
    return footprint.held *
               (double)tw_ceil_div(config->n_split * config->parts, model->target->tiles) +
           footprint.scratch;
}

double tw_peak_bytes(const tw_product_model *model, const tw_config *config, const tw_work *work) {
    const tw_product_task task = tw_widest_task(model, config, work);
    return fmax(peak_of(model, config, model->product->multiply_footprint(model, &task)),
                peak_of(model, config, model->product->combine_footprint(model, &task)));
}

double tw_overfill(const tw_product_model *model, const tw_config *config, const tw_work *work) {
    if (isinf(model->most_bytes))
        return 0;
    const double overfill = tw_peak_bytes(model, config, work) / model->most_bytes;
    const tw_kernel_figures *figures = tw_figures_for(model);
    if (!figures || tw_has_caches(model->target))
        return overfill;
    const tw_product_task task = tw_widest_task(model, config, work);
    return fmax(overfill, tw_band_footprint(model, &task).scratch / (double)figures->reach);
}

/* With caches, passes also keep a tile's partial rows within the last of them, if they can. */
static bool wants_more_passes(const tw_product_model *model, const tw_config *config,
                              const tw_work *work) {
    const tw_target *target = model->target;
    if (tw_overfill(model, config, work) > 1)
        return true;
    if (!config->split_rows || model->product->sampled)
        return false;
    const tw_product_task task = tw_widest_task(model, config, work);
    return task.columns > config->panel &&
           model->product->combine_footprint(model, &task).held >
               tw_cache_bytes(target, (int)tw_max(target->levels - 2, 0));
}

void tw_fit_passes(const tw_product_model *model, tw_config *config, const tw_work *work) {
    if (!wants_more_passes(model, config, work))
        return;
    const int64_t columns =
        tw_batch_columns(config->grain, model->problem->n, model->problem->batch);
    int64_t low = config->passes;
    int64_t high =
        tw_min(tw_ceil_div(columns, config->grain) / config->n_split,
               tw_min(TW_MOST_PASSES, TW_MOST_TASKS / (config->n_split * config->parts)));
    while (low < high) {
        config->passes = low + (high - low) / 2;
        if (wants_more_passes(model, config, work))
            low = config->passes + 1;
        else
            high = config->passes;
    }
    config->passes = low;
}
