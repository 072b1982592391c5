/* Builds a configuration into a schedule, priced on exact counts. A pass is a multiply stage and,
 * if any row has partial results, a combine stage; SDDMM combines only after the last pass. A stage
 * has a task for every slice and part, and a slice's parts are on neighbouring tiles. */
#include "plan/reduction_cost.h"
#include "sparse/build_layout.h"
#include "sparse/product/schedule.h"

void tw_clear_product(tw_schedule *schedule) {
    tw_clear_layout(&((tw_product_schedule *)schedule)->layout);
}

/* The columns before a slice, without the items' padding. */
static int64_t columns_before(const tw_config *config, const tw_product_problem *p, int64_t slice) {
    const int64_t column =
        tw_slice_begin(config, tw_batch_columns(config->grain, p->n, p->batch), slice);
    const int64_t item = tw_round_up(tw_max(p->n, 1), config->grain);
    return column / item * p->n + tw_min(column % item, p->n);
}

static tw_status add_stage(const tw_product_model *model, tw_product_schedule *s,
                           const tw_work *works, int64_t pass, bool combining) {
    const tw_config *config = &s->layout.config;
    const tw_product *product = model->product;
    const int64_t tasks = config->parts * config->n_split,
                  tiles = tw_min(tasks, model->target->tiles);
    TW_TRY(tw_add_stage(&s->schedule, combining ? "add partials" : "multiply"));
    tw_breakdown slowest = {0}, of_tile = {0};
    for (int64_t i = 0; i < tasks; i++) {
        const int64_t slice = pass * config->n_split + i / config->parts;
        const tw_product_task task = {config, &works[i % config->parts],
                                      columns_before(config, model->problem, slice + 1) -
                                          columns_before(config, model->problem, slice),
                                      i / config->parts, pass == 0};
        const tw_breakdown cost = combining ? product->combine_cost(model, &task)
                                            : tw_multiply_cost(model, &task, INFINITY);
        const tw_footprint footprint = task.columns
                                           ? (combining ? product->combine_footprint
                                                        : product->multiply_footprint)(model, &task)
                                           : (tw_footprint){0};
        const int64_t tile = i * tiles / tasks;
        TW_TRY(tw_add_task(&s->schedule, (tw_task){(int)tile, tw_cycles_of(&cost),
                                                   tw_whole_bytes(footprint.exchanged),
                                                   tw_whole_bytes(footprint.held),
                                                   tw_whole_bytes(footprint.scratch)}));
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

static tw_status add_stages(const tw_product_model *model, tw_product_schedule *s, tw_work *works) {
    tw_layout *layout = &s->layout;
    tw_config *config = &layout->config;
    config->passes = tw_max(s->key.constraints.passes, 1);
    for (int64_t part = 0; part < config->parts; part++) {
        works[part] = tw_count_work(layout, part);
        if (!s->key.constraints.passes)
            tw_fit_passes(model, config, &works[part]);
    }
    for (int64_t part = 0; part < config->parts; part++)
        s->schedule.overfill = fmax(s->schedule.overfill, tw_overfill(model, config, &works[part]));
    s->combines = model->product->combines(model, config, layout);
    /* One pass shows what a plan that does not fit would need. */
    const int64_t passes = s->schedule.overfill > 1 ? 1 : config->passes;
    for (int64_t pass = 0; pass < passes; pass++) {
        TW_TRY(add_stage(model, s, works, pass, false));
        if (s->combines && (!model->product->sampled || pass + 1 == passes))
            TW_TRY(add_stage(model, s, works, pass, true));
    }
    const tw_target *target = model->target;
    s->schedule.divisible = s->schedule.stages.count == 1 &&
                            tw_is_worth_stealing(target, tw_total(tw_cycles_of(&s->cost)));
    s->schedule.own_bytes = tw_layout_bytes(layout);
    s->schedule.value_bytes = tw_layout_value_bytes(layout);
    s->schedule.at_half_peak =
        (!tw_prices_instructions(target) && !tw_figures_for(model)) ||
        (s->combines && !tw_has_figures(target, TW_SUM, model->problem->partials));
    return model->product->finalize(s);
}

tw_status tw_build_product(const tw_product_model *model, const tw_product_key *key,
                           const tw_config *config, tw_product_schedule **out) {
    tw_product_schedule *s =
        tw_schedule_create(sizeof *s, &model->product->operation, model->target);
    tw_work *works = tw_allocate(config->parts, sizeof *works);
    tw_status status = TW_ERROR_MEMORY;
    if (s && works) {
        s->product = model->product;
        s->key = *key;
        s->entries = model->analysis->entries.pattern->entries;
        s->side = model->analysis->side;
        status =
            tw_build_layout(model->analysis, config, tw_has_caches(model->target),
                            model->threads > 0 ? model->threads : tw_get_num_threads(), &s->layout);
    }
    if (status == TW_OK)
        status = add_stages(model, s, works);
    free(works);
    const bool too_wide = s && s->layout.widest_band > tw_most_band_rows(config);
    if (status != TW_OK)
        tw_release(s);
    *out = status == TW_OK ? s : NULL;
    return too_wide ? TW_OK : status;
}
