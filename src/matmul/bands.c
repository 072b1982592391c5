#include "matmul/bands.h"

tw_progress tw_begin_task(tw_tile *tile, int64_t task) {
    const tw_matmul_schedule *s = tw_as_matmul(tile->schedule);
    const tw_layout *layout = &s->layout;
    const tw_choice *choice = &layout->choice;
    const tw_matmul_call *call = tile->call;
    /* Few enough for 32 bits, whose division is the quicker. */
    const uint32_t parts = (uint32_t)choice->parts, n_split = (uint32_t)choice->n_split;
    const uint32_t line = (uint32_t)task / parts, stage = line / n_split,
                   part = (uint32_t)task % parts;
    const bool each_pass_adds = s->adds && !s->key.product->sampled;
    const int64_t pass = tw_min(stage >> each_pass_adds, choice->passes - 1);
    const int64_t slice = pass * choice->n_split + line % n_split,
                  element = tw_element_bytes(choice);
    return (tw_progress){
        .tile = tile,
        .s = s,
        .layout = layout,
        .call = call,
        .part = &layout->parts[part],
        .part_number = part,
        .slice = slice,
        .adding = each_pass_adds ? stage % 2 : stage == choice->passes,
        .panel = tw_open_slice(choice, call, slice),
        .sums = tile->scratch + tw_packed_bytes(choice, layout->widest_band),
        .careful = !choice->packed && call->b_column != element,
        .sweep = {.strip = choice->strip,
                  .b_row = choice->packed ? choice->strip * element : call->b_row,
                  .b_column = choice->packed ? element : call->b_column,
                  .b_strip = choice->packed ? tw_packed_strip_bytes(choice, layout->widest_band)
                                            : choice->strip * call->b_column,
                  .from_row = choice->panel * element}};
}

/* A unit is a block of a panel. */
void tw_take_blocks(tw_progress *p, void (*take)(tw_progress *p, const tw_block *block)) {
    const tw_choice *choice = &p->layout->choice;
    const int64_t blocks = p->part[1].first_block - p->part->first_block;
    int64_t unit = tw_claim_unit(p->tile, -1);
    for (int64_t first_unit = 0; tw_next_panel(choice, p->call, &p->panel); first_unit += blocks) {
        p->sweep.b = choice->packed ? p->tile->scratch : p->panel.b;
        p->sweep.columns = p->panel.columns;
        p->packed_band = -1;
        p->stream_bytes = 0;
        for (; unit < first_unit + blocks; unit = tw_claim_unit(p->tile, unit))
            take(p, tw_block_at(p->layout, p->part->first_block + unit - first_unit));
        p->columns += p->panel.columns;
    }
}

static void pack_band(tw_progress *p, int64_t band) {
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel_set *set = choice->kernel->set;
    const tw_dtype dtype = p->call->b->dtype;
    const int64_t begin = tw_band_begin(p->part->used, choice->bands, band);
    const int64_t count = tw_band_begin(p->part->used, choice->bands, band + 1) - begin;
    set->pack(&(tw_packing){.b = p->panel.b,
                            .dtype = dtype,
                            .b_row = p->call->b_row,
                            .b_column = p->call->b_column,
                            .b_rows = p->s->key.problem.k,
                            .rows = tw_columns_of(p->layout, p->part) + begin,
                            .count = count,
                            .columns = p->panel.columns,
                            .strip = choice->strip,
                            .to = p->tile->scratch,
                            .to_strip = p->sweep.b_strip});
    tw_note_exchange(p->tile, count * p->panel.columns * (int64_t)tw_dtype_size(dtype));
    p->packed_band = band;
    p->careful = false;
    if (tw_padding_meets_data(choice->kernel) && !choice->kernel->samples &&
        tw_is_padded(p->layout))
        for (int64_t strip = 0; strip * choice->strip < p->panel.columns; strip++)
            p->careful |=
                !set->all_finite(p->sweep.b + strip * p->sweep.b_strip, count * choice->strip);
}

void tw_enter_sweep(tw_progress *p, const tw_band_sweep *at) {
    const tw_kernel *kernel = p->layout->choice.kernel;
    if (p->layout->choice.packed && at->band != p->packed_band)
        pack_band(p, at->band);
    p->sweep.stream = tw_stream_of(p->layout, at, kernel->samples ? NULL : p->call->values);
    p->stream_bytes += p->sweep.stream.groups * tw_group_bytes(kernel) +
                       (at[1].first_step - at->first_step) * tw_step_bytes(kernel);
}

void tw_note_cached_room(const tw_progress *p, int64_t band) {
    tw_note_held(p->tile, p->stream_bytes);
    tw_note_scratch(p->tile, tw_scratch_bytes(&p->layout->choice, band));
}
