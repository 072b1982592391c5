#include "matmul/operation.h"

#include "matmul/partials.h"
#include "matmul/picture.h"
#include "matmul/report.h"
#include "matmul/room.h"

static void run(tw_tile *tile, int64_t task) {
    tw_progress p = tw_begin_task(tile, task);
    (p.adding ? tw_add_partials : tw_multiply_part)(&p);
}

static bool adds(const tw_matmul_model *model, const tw_choice *choice, const tw_layout *layout) {
    (void)model;
    return choice->straddle && (!layout || layout->meeting.adders[choice->parts].first_sum > 0);
}

static tw_room room_to_multiply(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double partial = (double)task->columns * (double)tw_dtype_size(model->problem->partials);
    tw_room room = tw_room_for_bands(model, task);
    if (tw_has_caches(model->target)) {
        room.held += work->slots * partial;
        return room;
    }
    const double values =
        tw_value_bytes(model->problem->input, model->survey->side, work->block_rows, work->blocks);
    room.held = values + work->rows * partial;
    /* They are fetched once, where several slices need them. */
    room.exchanged += task->choice->n_split > 1 && task->first_pass ? values : 0;
    return room;
}

static tw_room room_to_add(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double columns = (double)task->columns;
    return tw_room_for_sums(model, work->sums * columns, work->terms * columns,
                            work->foreign * columns, tw_adding_scratch_bytes(task->choice));
}

static tw_breakdown price_adding(const tw_matmul_model *model, const tw_matmul_task *task) {
    const tw_work *work = task->work;
    const double columns = (double)task->columns;
    tw_breakdown cost =
        tw_price_sums(model, work->sums * columns, work->terms * columns, work->foreign * columns);
    if (tw_is_core(model->target))
        cost.add_partials += (2 * work->sums + work->terms) * model->target->core[TW_LISTED_ROW];
    return cost;
}

static tw_status equip(tw_matmul_schedule *s) {
    const tw_layout *layout = &s->layout;
    const tw_choice *choice = &layout->choice;
    s->slot_bytes = tw_max(tw_widest_slice(choice, &s->key.problem), 1) *
                    (int64_t)tw_dtype_size(s->key.problem.partials);
    s->schedule.shared_bytes =
        tw_whole_bytes((double)(choice->n_split * layout->meeting.slots) * (double)s->slot_bytes);
    s->schedule.scratch_bytes = tw_max(tw_scratch_bytes(choice, layout->widest_band),
                                       s->adds ? tw_adding_scratch_bytes(choice) : 0);
    return TW_OK;
}

static int64_t value_bytes(const tw_matmul_schedule *s) {
    return tw_layout_value_bytes(&s->layout);
}

const tw_product tw_matmul_product = {
    {"matmul", run, tw_describe_product, tw_draw_pattern, tw_clear_product},
    false,
    adds,
    room_to_multiply,
    room_to_add,
    price_adding,
    equip,
    value_bytes};
