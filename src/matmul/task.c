#include "matmul/task.h"

#include "matmul/partials.h"
#include "matmul/room.h"

void tw_store_rows(const tw_progress *p, const char *sums, int64_t row, int64_t rows) {
    const tw_matmul_call *call = p->call;
    const tw_finish finish = tw_finish_from(&call->finish, row);
    p->layout->choice.kernel->set->store(&(tw_storing){
        sums, p->sweep.from_row, rows, p->panel.columns, p->panel.c + row * call->c_row,
        call->c->dtype, call->c_row, call->c_column, call->plain ? NULL : &finish});
}

/* Each run of neighbouring rows goes to C, and each partial row to its slot. */
static void send_rows(const tw_progress *p, const int64_t *to, int64_t rows) {
    for (int64_t i = 0, count; i < rows; i += count) {
        for (count = 1; to[i] >= 0 && i + count < rows && to[i + count] == to[i] + count;)
            count++;
        if (to[i] >= 0)
            tw_store_rows(p, p->sums + i * p->sweep.from_row, to[i], count);
        else
            tw_send_partial(p, p->sums + i * p->sweep.from_row, ~to[i]);
    }
}

static void multiply_block(tw_progress *p, const tw_block *block) {
    const tw_matmul_call *call = p->call;
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel *kernel = choice->kernel;
    tw_sweep *sweep = &p->sweep;
    const int64_t *listed = tw_destinations_of(p->layout, block),
                  row = listed ? 0 : block->first_piece;
    const tw_finish finish = tw_finish_from(&call->finish, row);
    const bool bare = call->plain && (sweep->columns & (kernel->unit - 1)) == 0;
    const bool kernel_can_store =
        !p->layout->meeting.slots && call->c->dtype == kernel->set->dtype &&
        call->c_column == tw_element_bytes(choice) && ((bare && !listed) || !kernel->narrow);

    bool stored = false;
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *at = tw_sweep_at(p->layout, i);
        tw_enter_sweep(p, at);
        stored = at->band == choice->bands - 1 && kernel_can_store && !p->careful;
        sweep->from = at->band > 0 ? p->sums : NULL;
        sweep->to = stored ? p->panel.c + row * call->c_row : p->sums;
        sweep->to_row = stored ? call->c_row : sweep->from_row;
        sweep->row_map = stored ? listed : NULL;
        sweep->finish = stored && !bare ? &finish : NULL;
        sweep->prefetch = stored && choice->prefetch;
        if (p->careful)
            kernel->set->careful(kernel, sweep);
        else
            kernel->sweep(sweep);
    }
    if (!stored && listed)
        send_rows(p, listed, block[1].first_piece - block->first_piece);
    else if (!stored)
        tw_store_rows(p, p->sums, row, block[1].first_piece - row);
}

/* What a checked run does not see move: see room.h. */
static void note_room(const tw_progress *p) {
    const tw_matmul_problem *problem = &p->s->key.problem;
    const tw_choice *choice = &p->layout->choice;
    const int64_t band = tw_widest_band(p->part->used, choice->bands);
    if (tw_has_caches(&p->s->schedule.target)) {
        tw_note_cached_room(p, band);
        return;
    }
    const tw_hand *hand = &p->part->hand;
    const int64_t values = (int64_t)tw_value_bytes(problem->input, p->s->side,
                                                   (double)hand->block_rows, (double)hand->blocks);
    const int64_t slots = choice->straddle ? p->layout->meeting.adders[p->part_number].slots : 0;
    const int64_t whole_rows = p->part[1].hand.first_piece - hand->first_piece - slots;
    tw_note_held(p->tile,
                 values + whole_rows * p->columns * (int64_t)tw_dtype_size(problem->partials));
    tw_note_scratch(p->tile, band * p->columns * (int64_t)tw_dtype_size(problem->input));
    if (choice->n_split > 1 && p->slice < choice->n_split)
        tw_note_exchange(p->tile, values);
}

void tw_multiply_part(tw_progress *p) {
    tw_take_blocks(p, multiply_block);
    if (p->tile->ledger && p->columns)
        note_room(p);
}
