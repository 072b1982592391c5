/* A pass is a stage that multiplies and, if any row has partial results, one that adds them. A
 * sampled product adds only after the last pass. A stage has a task for every slice and part, and a
 * slice's parts are on neighbouring tiles. */
#include "matmul/draft.h"

#include "matmul/panels.h"
#include "matmul/room.h"
#include "reduce/model.h"

void tw_clear_product(tw_schedule *schedule) {
    tw_matmul_schedule *s = (tw_matmul_schedule *)schedule;
    tw_clear_layout(&s->layout);
    free(s->candidates.items);
}

static tw_status add_stage(const tw_matmul_model *model, tw_matmul_schedule *s,
                           const tw_work *works, int64_t pass, bool adding) {
    const tw_choice *choice = &s->layout.choice;
    const tw_product *product = model->product;
    const int64_t tasks = choice->parts * choice->n_split,
                  tiles = tw_min(tasks, model->target->tiles);
    TW_TRY(tw_add_stage(&s->schedule, adding ? "add partials" : "multiply"));
    tw_breakdown slowest = {0}, of_tile = {0};
    for (int64_t i = 0; i < tasks; i++) {
        const int64_t slice = pass * choice->n_split + i / choice->parts;
        const tw_matmul_task task = {choice, &works[i % choice->parts],
                                     tw_slice_columns(choice, model->problem, slice),
                                     i / choice->parts, pass == 0};
        const tw_breakdown cost = adding ? product->price_adding(model, &task)
                                         : tw_price_multiplying(model, &task, INFINITY);
        const tw_room room =
            task.columns ? (adding ? product->room_to_add : product->room_to_multiply)(model, &task)
                         : (tw_room){0};
        const int64_t tile = i * tiles / tasks;
        TW_TRY(tw_add_task(&s->schedule,
                           (tw_task){(int)tile, tw_cycles_of(&cost), tw_whole_bytes(room.exchanged),
                                     tw_whole_bytes(room.held), tw_whole_bytes(room.scratch)}));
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
    s->adds = model->product->adds(model, choice, layout);
    /* One pass shows what a plan that does not fit would need. */
    const int64_t passes = s->overfill > 1 ? 1 : choice->passes;
    for (int64_t pass = 0; pass < passes; pass++) {
        TW_TRY(add_stage(model, s, works, pass, false));
        if (s->adds && (!model->product->sampled || pass + 1 == passes))
            TW_TRY(add_stage(model, s, works, pass, true));
    }
    const tw_target *target = model->target;
    s->schedule.divisible = s->schedule.stages.count == 1 &&
                            tw_is_worth_helping(target, tw_total(tw_cycles_of(&s->cost)));
    s->schedule.own_bytes = tw_layout_bytes(layout);
    s->schedule.at_half_peak =
        (!tw_is_core(target) && !tw_figures_for(model)) ||
        (s->adds && !tw_has_figures(target, TW_SUM, model->problem->partials));
    return model->product->equip(s);
}

tw_status tw_draft_product(const tw_matmul_model *model, const tw_matmul_key *key,
                           const tw_choice *choice, tw_matmul_schedule **out) {
    tw_matmul_schedule *s = tw_schedule_create(sizeof *s, &key->product->operation, &key->target);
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
    const bool too_wide = s && s->layout.widest_band > tw_most_band_rows(choice);
    if (status != TW_OK)
        tw_release(s);
    *out = status == TW_OK ? s : NULL;
    return too_wide ? TW_OK : status;
}
