#include "matmul/task.h"

typedef struct {
    const tw_tile *tile;
    const tw_layout *layout;
    const tw_matmul_call *call;
    int64_t first_column;
    bool first_panel;
    char *packed, *sums;
    int64_t packed_band; /* -1: none */
    bool careful;        /* whether the band at hand needs the careful kernel */
    tw_sweep sweep;      /* whose members for B stay from one sweep to the next */
} panel;

static void pack_band(panel *p, int64_t band) {
    const tw_layout *layout = p->layout;
    const tw_choice *choice = &layout->choice;
    const tw_kernel_set *set = choice->kernel->set;
    const int64_t begin = tw_band_begin(layout->used, choice->bands, band);
    const int64_t count = tw_band_begin(layout->used, choice->bands, band + 1) - begin;
    set->pack(&(tw_packing){.b = p->call->b + p->first_column * p->call->b_column,
                            .b_row = p->call->b_row,
                            .b_column = p->call->b_column,
                            .b_rows = layout->used ? layout->columns[layout->used - 1] + 1 : 0,
                            .rows = layout->columns + begin,
                            .count = count,
                            .columns = p->sweep.columns,
                            .strip = choice->strip,
                            .to = p->packed,
                            .to_strip = p->sweep.b_strip});
    tw_note_exchange(p->tile, count * p->sweep.columns * tw_element_bytes(choice));
    p->packed_band = band;
    p->careful = false;
    if (choice->kernel->family == TW_DENSE)
        for (int64_t strip = 0; strip * choice->strip < p->sweep.columns; strip++)
            p->careful |=
                !set->all_finite(p->packed + strip * p->sweep.b_strip, count * choice->strip);
}

static void multiply_block(panel *p, const tw_block *block) {
    const tw_matmul_call *call = p->call;
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel *kernel = choice->kernel;
    tw_sweep *sweep = &p->sweep;
    char *c = call->c + block->first_row * call->c_row + p->first_column * call->c_column;
    tw_finish finish = call->finish;
    if (finish.bias)
        finish.bias += block->first_row * finish.bias_stride;
    const bool bare = call->plain && sweep->columns % kernel->unit == 0;
    const bool kernel_can_store =
        call->c_column == tw_element_bytes(choice) && (bare || !kernel->narrow);

    bool stored = false;
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *at = tw_sweep_at(p->layout, i);
        if (choice->packed && at->band != p->packed_band)
            pack_band(p, at->band);
        stored = at->band == choice->bands - 1 && kernel_can_store && !p->careful;
        sweep->stream = tw_stream_of(p->layout, at, call->values);
        if (p->first_panel)
            tw_note_held(p->tile, sweep->stream.groups * tw_group_bytes(kernel) +
                                      (at[1].first_step - at->first_step) * tw_step_bytes(kernel));
        sweep->from = at->band > 0 ? p->sums : NULL;
        sweep->to = stored ? c : p->sums;
        sweep->to_row = stored ? call->c_row : sweep->from_row;
        sweep->finish = stored && !bare ? &finish : NULL;
        sweep->prefetch = stored && choice->prefetch;
        if (p->careful)
            kernel->set->careful(kernel, sweep);
        else
            kernel->sweep(sweep);
    }
    if (!stored)
        kernel->set->store(&(tw_storing){
            p->sums, sweep->from_row, block[1].first_row - block->first_row, sweep->columns, c,
            call->c_row, call->c_column, call->plain ? NULL : &finish});
}

void tw_multiply_part(tw_tile *tile, const tw_layout *layout, int64_t part, int64_t slice) {
    const tw_matmul_call *call = tile->call;
    const tw_choice *choice = &layout->choice;
    const int64_t element = tw_element_bytes(choice);
    const int64_t end = tw_slice_begin(choice, call->n, slice + 1);
    char *scratch = tw_take_scratch(tile, tw_scratch_bytes(choice, layout->widest_band));
    panel p = {.tile = tile,
               .layout = layout,
               .call = call,
               .first_panel = true,
               .packed = scratch,
               .sums = scratch + tw_packed_bytes(choice, layout->widest_band),
               .sweep = {.strip = choice->strip, .from_row = choice->panel * element}};
    if (choice->packed) {
        p.sweep.b = p.packed;
        p.sweep.b_row = choice->strip * element;
        p.sweep.b_column = element;
        p.sweep.b_strip = tw_packed_strip_bytes(choice, layout->widest_band);
    } else {
        p.sweep.b_row = call->b_row;
        p.sweep.b_column = call->b_column;
        p.sweep.b_strip = choice->strip * call->b_column;
        p.careful = call->b_column != element;
    }
    for (p.first_column = tw_slice_begin(choice, call->n, slice); p.first_column < end;
         p.first_column += choice->panel) {
        p.sweep.columns = tw_min(choice->panel, end - p.first_column);
        p.packed_band = -1;
        if (!choice->packed)
            p.sweep.b = call->b + p.first_column * call->b_column;
        for (int64_t i = layout->first_blocks[part]; i < layout->first_blocks[part + 1]; i++)
            multiply_block(&p, tw_block_at(layout, i));
        p.first_panel = false;
    }
}
