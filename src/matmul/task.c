#include "matmul/task.h"

#include "matmul/partials.h"
#include "matmul/room.h"

typedef struct {
    const tw_tile *tile;
    const tw_share_of_product *share;
    const tw_layout *layout;
    const tw_part *part;
    const tw_matmul_call *call;
    tw_panel panel;
    char *packed, *sums;
    int64_t packed_band;  /* -1: none */
    bool careful;         /* whether the band at hand needs the careful kernel */
    tw_sweep sweep;       /* whose members for B stay from one sweep to the next */
    int64_t stream_bytes; /* read for this panel */
} progress;

static void pack_band(progress *p, int64_t band) {
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel_set *set = choice->kernel->set;
    const tw_dtype dtype = p->call->b->dtype;
    const int64_t begin = tw_band_begin(p->part->used, choice->bands, band);
    const int64_t count = tw_band_begin(p->part->used, choice->bands, band + 1) - begin;
    set->pack(&(tw_packing){.b = p->panel.b,
                            .dtype = dtype,
                            .b_row = p->call->b_row,
                            .b_column = p->call->b_column,
                            .b_rows = p->share->s->key.problem.k,
                            .rows = tw_columns_of(p->layout, p->part) + begin,
                            .count = count,
                            .columns = p->panel.columns,
                            .strip = choice->strip,
                            .to = p->packed,
                            .to_strip = p->sweep.b_strip});
    tw_note_exchange(p->tile, count * p->panel.columns * (int64_t)tw_dtype_size(dtype));
    p->packed_band = band;
    p->careful = false;
    if (tw_padding_meets_data(choice->kernel))
        for (int64_t strip = 0; strip * choice->strip < p->panel.columns; strip++)
            p->careful |=
                !set->all_finite(p->packed + strip * p->sweep.b_strip, count * choice->strip);
}

void tw_store_rows(const tw_kernel_set *set, const tw_matmul_call *call, const tw_panel *panel,
                   const char *sums, int64_t sums_row, int64_t row, int64_t rows) {
    const tw_finish finish = tw_finish_from(&call->finish, row);
    set->store(&(tw_storing){sums, sums_row, rows, panel->columns, panel->c + row * call->c_row,
                             call->c->dtype, call->c_row, call->c_column,
                             call->plain ? NULL : &finish});
}

/* Each run of neighbouring rows goes to C, and each partial row to its slot. */
static void send_block(const progress *p, const tw_block *block) {
    const int64_t *to = p->layout->meeting.destinations + block->first_piece;
    const int64_t rows = block[1].first_piece - block->first_piece, sums_row = p->sweep.from_row;
    for (int64_t i = 0, count; i < rows; i += count) {
        for (count = 1; to[i] >= 0 && i + count < rows && to[i + count] == to[i] + count;)
            count++;
        if (to[i] >= 0)
            tw_store_rows(p->layout->choice.kernel->set, p->call, &p->panel, p->sums + i * sums_row,
                          sums_row, to[i], count);
        else
            tw_send_partial(p->tile, p->share, &p->panel, p->sums + i * sums_row, ~to[i]);
    }
}

static void multiply_block(progress *p, const tw_block *block) {
    const tw_matmul_call *call = p->call;
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel *kernel = choice->kernel;
    tw_sweep *sweep = &p->sweep;
    const int64_t row = choice->straddle ? 0 : block->first_piece;
    const tw_finish finish = tw_finish_from(&call->finish, row);
    const bool bare = call->plain && (sweep->columns & (kernel->unit - 1)) == 0;
    const bool kernel_can_store = !choice->straddle && call->c->dtype == kernel->set->dtype &&
                                  call->c_column == tw_element_bytes(choice) &&
                                  (bare || !kernel->narrow);

    bool stored = false;
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *at = tw_sweep_at(p->layout, i);
        if (choice->packed && at->band != p->packed_band)
            pack_band(p, at->band);
        stored = at->band == choice->bands - 1 && kernel_can_store && !p->careful;
        sweep->stream = tw_stream_of(p->layout, at, call->values);
        p->stream_bytes += sweep->stream.groups * tw_group_bytes(kernel) +
                           (at[1].first_step - at->first_step) * tw_step_bytes(kernel);
        sweep->from = at->band > 0 ? p->sums : NULL;
        sweep->to = stored ? p->panel.c + row * call->c_row : p->sums;
        sweep->to_row = stored ? call->c_row : sweep->from_row;
        sweep->finish = stored && !bare ? &finish : NULL;
        sweep->prefetch = stored && choice->prefetch;
        if (p->careful)
            kernel->set->careful(kernel, sweep);
        else
            kernel->sweep(sweep);
    }
    if (choice->straddle)
        send_block(p, block);
    else if (!stored)
        tw_store_rows(kernel->set, call, &p->panel, p->sums, sweep->from_row, row,
                      block[1].first_piece - row);
}

/* What a checked run does not see move: see room.h. */
static void note_room(tw_tile *tile, const progress *p, int64_t columns) {
    const tw_matmul_schedule *s = p->share->s;
    const tw_choice *choice = &p->layout->choice;
    const int64_t band = tw_widest_band(p->part->used, choice->bands);
    if (tw_has_caches(&s->schedule.target)) {
        tw_note_held(tile, p->stream_bytes);
        tw_note_scratch(tile, tw_scratch_bytes(choice, band));
        return;
    }
    const tw_hand *hand = &p->part->hand;
    const tw_dtype input = s->key.problem.input;
    const int64_t values =
        (int64_t)tw_value_bytes(input, s->side, (double)hand->block_rows, (double)hand->blocks);
    const int64_t slots = choice->straddle ? p->layout->meeting.adders[p->share->part].slots : 0;
    const int64_t whole_rows = p->part[1].hand.first_piece - hand->first_piece - slots;
    tw_note_held(tile,
                 values + whole_rows * columns * (int64_t)tw_dtype_size(s->key.problem.partials));
    tw_note_scratch(tile, band * columns * (int64_t)tw_dtype_size(input));
    if (choice->n_split > 1 && p->share->slice < choice->n_split)
        tw_note_exchange(tile, values);
}

void tw_multiply_part(tw_tile *tile, const tw_share_of_product *share) {
    const tw_matmul_call *call = tile->call;
    const tw_layout *layout = &share->s->layout;
    const tw_choice *choice = &layout->choice;
    const int64_t element = tw_element_bytes(choice);
    progress p = {.tile = tile,
                  .share = share,
                  .layout = layout,
                  .part = &layout->parts[share->part],
                  .call = call,
                  .panel = tw_open_slice(choice, call, share->slice),
                  .packed = tile->scratch,
                  .sums = tile->scratch + tw_packed_bytes(choice, layout->widest_band),
                  .sweep = {.strip = choice->strip, .from_row = choice->panel * element}};
    if (choice->packed) {
        p.sweep.b_row = choice->strip * element;
        p.sweep.b_column = element;
        p.sweep.b_strip = tw_packed_strip_bytes(choice, layout->widest_band);
    } else {
        p.sweep.b_row = call->b_row;
        p.sweep.b_column = call->b_column;
        p.sweep.b_strip = choice->strip * call->b_column;
        p.careful = call->b_column != element;
    }
    /* A unit is a block of a panel. */
    const int64_t blocks = p.part[1].first_block - p.part->first_block;
    int64_t columns = 0, unit = tw_claim_unit(tile, -1), first_unit = 0;
    for (; tw_next_panel(choice, call, &p.panel); columns += p.panel.columns) {
        p.sweep.b = choice->packed ? p.packed : p.panel.b;
        p.sweep.columns = p.panel.columns;
        p.packed_band = -1;
        p.stream_bytes = 0;
        for (; unit < first_unit + blocks; unit = tw_claim_unit(tile, unit))
            multiply_block(&p, tw_block_at(layout, p.part->first_block + unit - first_unit));
        first_unit += blocks;
    }
    if (tile->ledger && columns)
        note_room(tile, &p, columns);
}
