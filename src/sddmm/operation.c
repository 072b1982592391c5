/* A tile without caches holds its offsets, its rows of X and of B, and its results. */
#include "sddmm/operation.h"

#include "format/arrays.h"
#include "matmul/picture.h"
#include "matmul/report.h"
#include "matmul/room.h"
#include "sddmm/task.h"

static void run(tw_tile *tile, int64_t task) {
    tw_progress p = tw_begin_task(tile, task);
    (p.adding ? tw_collect_part : tw_sample_part)(&p);
}

static bool adds(const tw_matmul_model *model, const tw_choice *choice, const tw_layout *layout) {
    (void)layout;
    return choice->n_split * choice->passes > 1 || model->problem->n > choice->panel;
}

static double results_of(const tw_matmul_task *task) {
    return ceil(task->work->steps) * task->choice->kernel->rows;
}

static tw_room room_to_multiply(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double x =
        work->rows * (double)task->columns * (double)tw_dtype_size(model->problem->input);
    const double results = results_of(task) * (double)tw_dtype_size(model->problem->partials);
    tw_room room = tw_room_for_bands(model, task);
    room.exchanged += x;
    if (!tw_has_caches(model->target))
        room.held = tw_offset_bytes(work->block_rows, work->blocks) + x + results;
    else if (adds(model, task->choice, NULL))
        room.held += results;
    return room;
}

static double collected(const tw_matmul_task *task) {
    const int64_t all = (int64_t)results_of(task), n_split = task->choice->n_split;
    return (double)(tw_share(all, n_split, task->slice + 1) - tw_share(all, n_split, task->slice));
}

static tw_room room_to_add(const tw_matmul_model *model, const tw_matmul_task *task) {
    const double sums = adds(model, task->choice, NULL) ? collected(task) : 0,
                 slices = (double)task->choice->n_split;
    return tw_room_for_sums(model, sums, sums * slices, sums * (slices - 1),
                            tw_collecting_scratch_bytes(task->choice));
}

static tw_breakdown price_adding(const tw_matmul_model *model, const tw_matmul_task *task) {
    const double sums = collected(task), slices = (double)task->choice->n_split;
    return tw_price_sums(model, sums, sums * slices, sums * (slices - 1));
}

/* Turns the layout's places round: for each place in the stream, its entry, or -1. */
static tw_status equip(tw_matmul_schedule *s) {
    tw_layout *layout = &s->layout;
    const tw_choice *choice = &layout->choice;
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
        s->adds ? tw_whole_bytes((double)choice->n_split * (double)s->slot_bytes) : 0;
    s->schedule.scratch_bytes =
        tw_max(tw_sampling_scratch_bytes(choice, layout->widest_band, steps * choice->kernel->rows),
               s->adds ? tw_collecting_scratch_bytes(choice) : 0);
    return TW_OK;
}

static int64_t value_bytes(const tw_matmul_schedule *s) {
    return s->layout.entries * (int64_t)tw_dtype_size(s->key.problem.output);
}

const tw_product tw_sddmm_product = {
    {"sddmm", run, tw_describe_product, tw_draw_pattern, tw_clear_product},
    true,
    adds,
    room_to_multiply,
    room_to_add,
    price_adding,
    equip,
    value_bytes};
