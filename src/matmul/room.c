#include "matmul/room.h"

#include "matmul/panels.h"

static double size_of(tw_dtype dtype) {
    return (double)tw_dtype_size(dtype);
}

double tw_offset_bytes(double block_rows, double blocks) {
    return 2 * blocks + 4 * block_rows;
}

double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks) {
    return blocks * (double)(side * side) * size_of(dtype) + tw_offset_bytes(block_rows, blocks);
}

tw_room tw_room_for_bands(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double row = (double)task->columns * size_of(model->problem->input);
    const int64_t band = tw_widest_band((int64_t)ceil(work->used), task->choice->bands);
    if (!tw_has_caches(model->target))
        return (tw_room){0, (double)band * row, work->packed_rows * row};
    return (tw_room){tw_stream_bytes(task->choice, work),
                     (double)tw_scratch_bytes(task->choice, band), work->packed_rows * row};
}

tw_room tw_room_for_sums(const tw_matmul_model *model, double sums, double terms, double foreign,
                         int64_t scratch_bytes) {
    const double partial = size_of(model->problem->partials);
    return (tw_room){terms * partial + sums * size_of(model->problem->output),
                     tw_has_caches(model->target) && sums > 0 ? (double)scratch_bytes : 0,
                     foreign * partial};
}

/* With more slices than tiles, a tile takes several in turn. */
static double peak_of(const tw_matmul_model *model, const tw_choice *choice, tw_room room) {
    return room.held * (double)tw_ceil_div(choice->n_split * choice->parts, model->target->tiles) +
           room.scratch;
}

double tw_peak_bytes(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work) {
    const tw_matmul_task task = tw_widest_task(model, choice, work);
    return fmax(peak_of(model, choice, model->product->room_to_multiply(model, &task)),
                peak_of(model, choice, model->product->room_to_add(model, &task)));
}

double tw_overfill(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work) {
    if (isinf(model->most_bytes))
        return 0;
    const double overfill = tw_peak_bytes(model, choice, work) / model->most_bytes;
    const tw_kernel_figures *figures = tw_figures_for(model);
    if (tw_has_caches(model->target) || !figures)
        return overfill;
    const tw_matmul_task task = tw_widest_task(model, choice, work);
    return fmax(overfill, tw_room_for_bands(model, &task).scratch / (double)figures->reach);
}

static bool wants_more_passes(const tw_matmul_model *model, const tw_choice *choice,
                              const tw_work *work) {
    const tw_target *target = model->target;
    if (tw_overfill(model, choice, work) > 1)
        return true;
    if (!tw_has_caches(target) || !choice->straddle || model->product->sampled)
        return false;
    const tw_matmul_task task = tw_widest_task(model, choice, work);
    return task.columns > choice->panel && model->product->room_to_add(model, &task).held >
                                               (double)target->level[target->levels - 2].bytes;
}

void tw_fit_passes(const tw_matmul_model *model, tw_choice *choice, const tw_work *work) {
    if (!wants_more_passes(model, choice, work))
        return;
    const int64_t columns =
        tw_batch_columns(choice->grain, model->problem->n, model->problem->batch);
    int64_t low = choice->passes;
    int64_t high =
        tw_min(tw_ceil_div(columns, choice->grain) / choice->n_split,
               tw_min(TW_MOST_PASSES, TW_MOST_TASKS / (choice->n_split * choice->parts)));
    while (low < high) {
        choice->passes = low + (high - low) / 2;
        if (wants_more_passes(model, choice, work))
            low = choice->passes + 1;
        else
            high = choice->passes;
    }
    choice->passes = low;
}
