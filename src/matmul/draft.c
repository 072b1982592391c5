/* A pass is a stage that multiplies and, if any row has partial results, one that adds them. Each
 * has a task for every slice and part, and a slice's parts are on neighbouring tiles. */
#include "matmul/draft.h"

#include "matmul/partials.h"
#include "matmul/picture.h"
#include "matmul/report.h"
#include "matmul/room.h"
#include "matmul/task.h"
#include "plan/executor.h"
#include "reduce/model.h"

/* Barriers in a task's time. Claims on its units cost a little of one. */
static const double WORTH_HELPING = 16;

static bool has_sums(const tw_layout *layout) {
    return layout->choice.straddle && layout->meeting.adders[layout->choice.parts].first_sum > 0;
}

static void run(tw_tile *tile, int64_t task) {
    const tw_matmul_schedule *s = tw_as_matmul(tile->schedule);
    const tw_choice *choice = &s->layout.choice;
    /* Few enough for 32 bits, whose division is the quicker. */
    const uint32_t parts = (uint32_t)choice->parts, n_split = (uint32_t)choice->n_split;
    const uint32_t line = (uint32_t)task / parts, stage = line / n_split, slice = line % n_split;
    const bool two_stages = has_sums(&s->layout);
    const tw_share_of_product share = {
        s, (uint32_t)task % parts, (stage >> two_stages) * choice->n_split + slice,
        tile->shared + slice * s->layout.meeting.slots * s->slot_bytes};
    if (two_stages && stage % 2)
        tw_add_partials(tile, &share);
    else
        tw_multiply_part(tile, &share);
}

static void clear(tw_schedule *schedule) {
    tw_matmul_schedule *s = (tw_matmul_schedule *)schedule;
    tw_clear_layout(&s->layout);
    free(s->candidates.items);
}

const tw_operation tw_matmul_operation = {"matmul", run, tw_describe_product, tw_draw_pattern,
                                          clear};

static int64_t whole_bytes(double bytes) {
    return (int64_t)fmin(bytes, 0x1p40);
}

static tw_status add_stage(const tw_matmul_model *model, tw_matmul_schedule *s,
                           const tw_work *works, int64_t pass, bool adding) {
    const tw_choice *choice = &s->layout.choice;
    const int64_t tasks = choice->parts * choice->n_split,
                  tiles = tw_min(tasks, model->target->tiles);
    TW_TRY(tw_add_stage(&s->schedule, adding ? "add partials" : "multiply"));
    tw_breakdown slowest = {0}, of_tile = {0};
    for (int64_t i = 0; i < tasks; i++) {
        const int64_t slice = pass * choice->n_split + i / choice->parts;
        const tw_matmul_task task = {choice, &works[i % choice->parts],
                                     tw_slice_columns(choice, model->problem, slice), pass == 0};
        const tw_breakdown cost =
            adding ? tw_price_adding(model, &task) : tw_price_multiplying(model, &task, INFINITY);
        const tw_room room = (adding ? tw_room_to_add : tw_room_to_multiply)(model, &task);
        const int64_t tile = i * tiles / tasks;
        TW_TRY(tw_add_task(&s->schedule,
                           (tw_task){(int)tile, tw_cycles_of(&cost), whole_bytes(room.exchanged),
                                     whole_bytes(room.held), whole_bytes(room.scratch)}));
        if (tile != (i - 1) * tiles / tasks)
            of_tile = (tw_breakdown){0};
        tw_add_cost(&of_tile, &cost, 1);
        if (tw_total(tw_cycles_of(&of_tile)) > tw_total(tw_cycles_of(&slowest)))
            slowest = of_tile;
    }
    slowest.barriers = tiles > 1 ? model->target->barrier_cycles : 0;
    tw_add_cost(&s->cost, &slowest, 1);
    return TW_OK;
}

static tw_status add_stages(const tw_matmul_model *model, tw_matmul_schedule *s, tw_work *works) {
    tw_layout *layout = &s->layout;
    tw_choice *choice = &layout->choice;
    choice->passes = tw_max(s->key.pins.passes, 1);
    for (int64_t part = 0; part < choice->parts; part++) {
        works[part] = tw_count_work(layout, part);
        if (!s->key.pins.passes)
            tw_fit_passes(model, choice, &works[part]);
    }
    for (int64_t part = 0; part < choice->parts; part++)
        s->overfill = fmax(s->overfill, tw_overfill(model, choice, &works[part]));
    /* One pass shows what a plan that does not fit would need. */
    for (int64_t pass = 0; pass < (s->overfill > 1 ? 1 : choice->passes); pass++) {
        TW_TRY(add_stage(model, s, works, pass, false));
        if (has_sums(layout))
            TW_TRY(add_stage(model, s, works, pass, true));
    }
    const tw_dtype partials = model->problem->partials;
    s->slot_bytes = tw_widest_slice(choice, model->problem) * (int64_t)tw_dtype_size(partials);
    s->schedule.shared_bytes =
        whole_bytes((double)(choice->n_split * layout->meeting.slots) * (double)s->slot_bytes);
    s->schedule.scratch_bytes = tw_max(tw_scratch_bytes(choice, layout->widest_band),
                                       choice->straddle ? tw_adding_scratch_bytes(choice) : 0);
    s->schedule.divisible =
        s->schedule.stages.count == 1 && tw_has_caches(model->target) &&
        tw_total(tw_cycles_of(&s->cost)) > WORTH_HELPING * model->target->barrier_cycles;
    s->schedule.own_bytes = tw_layout_bytes(layout);
    s->schedule.at_half_peak =
        tw_lacks_figures(model) ||
        (has_sums(layout) && !tw_has_figures(model->target, TW_SUM, partials));
    return TW_OK;
}

tw_status tw_draft_product(const tw_matmul_model *model, const tw_matmul_key *key,
                           const tw_choice *choice, tw_matmul_schedule **out) {
    tw_matmul_schedule *s = tw_schedule_create(sizeof *s, &tw_matmul_operation, &key->target);
    tw_work *works = tw_allocate(choice->parts, sizeof *works);
    tw_status status = TW_ERROR_MEMORY;
    if (s && works) {
        s->key = *key;
        s->side = model->survey->side;
        status = tw_lay_out(model->survey, choice, tw_has_caches(model->target), &s->layout);
    }
    if (status == TW_OK)
        status = add_stages(model, s, works);
    free(works);
    if (status != TW_OK)
        tw_release(s);
    *out = status == TW_OK ? s : NULL;
    return status == TW_ERROR_LIMIT ? TW_OK : status;
}

/* Slots are as wide as was planned, so a wider call with partial results takes several runs. */
tw_status tw_run_product(const tw_matmul_schedule *s, tw_matmul_call *call,
                         const tw_run_options *run) {
    const tw_choice *choice = &s->layout.choice;
    const tw_matmul_problem *planned = &s->key.problem;
    if (!planned->m || !call->n || !call->batch)
        return TW_OK;
    const int64_t all = tw_batch_columns(choice->grain, call->n, call->batch);
    const int64_t most =
        choice->straddle ? tw_max(1, tw_batch_columns(choice->grain, planned->n, planned->batch))
                         : all;
    for (call->first = 0; call->first < all; call->first += most) {
        call->columns = tw_min(most, all - call->first);
        TW_TRY(tw_execute(&s->schedule, call, run));
    }
    return TW_OK;
}
