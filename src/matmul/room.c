#include "matmul/room.h"

#include "matmul/panels.h"
#include "matmul/partials.h"

static double size_of(tw_dtype dtype) {
    return (double)tw_dtype_size(dtype);
}

double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks) {
    return blocks * ((double)(side * side) * size_of(dtype) + 2) + 4 * block_rows;
}

static double value_bytes(const tw_matmul_model *model, const tw_work *work) {
    return tw_value_bytes(model->problem->input, model->survey->side, work->block_rows,
                          work->blocks);
}

double tw_fetched_value_bytes(const tw_matmul_model *model, const tw_matmul_task *task) {
    const bool fetched =
        !tw_has_caches(model->target) && task->choice->n_split > 1 && task->first_pass;
    return fetched ? value_bytes(model, task->work) : 0;
}

tw_room tw_room_to_multiply(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_matmul_problem *problem = model->problem;
    const tw_work *work = task->work;
    const double columns = (double)task->columns, partial = columns * size_of(problem->partials);
    const int64_t band = tw_widest_band((int64_t)ceil(work->used), task->choice->bands);
    if (task->columns == 0)
        return (tw_room){0};
    tw_room room = {.exchanged = work->packed_rows * columns * size_of(problem->input) +
                                 tw_fetched_value_bytes(model, task)};
    if (tw_has_caches(model->target)) {
        room.held = tw_stream_bytes(task->choice, work) + work->slots * partial;
        room.scratch = (double)tw_scratch_bytes(task->choice, band);
    } else {
        room.held = value_bytes(model, work) + work->rows * partial;
        room.scratch = (double)band * columns * size_of(problem->input);
    }
    return room;
}

tw_room tw_room_to_add(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double columns = (double)task->columns,
                 partial = columns * size_of(model->problem->partials);
    const bool real = tw_has_caches(model->target) && work->sums * columns > 0;
    return (tw_room){work->terms * partial + work->sums * columns * size_of(model->problem->output),
                     real ? (double)tw_adding_scratch_bytes(task->choice) : 0,
                     work->foreign * partial};
}

/* With more slices than tiles, a tile takes several in turn. */
static double peak_of(const tw_matmul_model *model, const tw_choice *choice, tw_room room) {
    return room.held * (double)tw_ceil_div(choice->n_split * choice->parts, model->target->tiles) +
           room.scratch;
}

double tw_peak_bytes(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work) {
    const tw_matmul_task task = {choice, work, tw_widest_slice(choice, model->problem), true};
    return fmax(peak_of(model, choice, tw_room_to_multiply(model, &task)),
                peak_of(model, choice, tw_room_to_add(model, &task)));
}

double tw_overfill(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work) {
    const tw_target *target = model->target;
    double overfill =
        isinf(model->most_bytes) ? 0 : tw_peak_bytes(model, choice, work) / model->most_bytes;
    if (tw_has_caches(target) && !choice->straddle)
        return overfill;
    const tw_matmul_task task = {choice, work, tw_widest_slice(choice, model->problem), true};
    const tw_kernel_figures *figures =
        tw_find_figures(target, model->survey->side, model->problem->input);
    /* With caches, partial results stay in the last of them, or within a panel's. */
    if (tw_has_caches(target) && task.columns > choice->panel)
        overfill = fmax(overfill, tw_room_to_add(model, &task).held /
                                      (double)target->level[target->levels - 2].bytes);
    else if (!tw_has_caches(target) && figures)
        overfill =
            fmax(overfill, tw_room_to_multiply(model, &task).scratch / (double)figures->reach);
    return overfill;
}

void tw_fit_passes(const tw_matmul_model *model, tw_choice *choice, const tw_work *work) {
    if (tw_overfill(model, choice, work) <= 1)
        return;
    const int64_t columns =
        tw_batch_columns(choice->grain, model->problem->n, model->problem->batch);
    int64_t low = choice->passes;
    int64_t high =
        tw_min(tw_ceil_div(tw_ceil_div(columns, choice->grain), choice->n_split),
               tw_min(TW_MOST_PASSES, TW_MOST_TASKS / (choice->n_split * choice->parts)));
    while (low < high) {
        choice->passes = low + (high - low) / 2;
        if (tw_overfill(model, choice, work) <= 1)
            high = choice->passes;
        else
            low = choice->passes + 1;
    }
    choice->passes = low;
}
