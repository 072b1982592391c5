#include "matmul/partials.h"

#include "reduce/sums.h"

/* Each slice of a pass has its own slots. */
static char *slot_at(const tw_progress *p, int64_t slot) {
    slot += p->slice % p->layout->choice.n_split * p->layout->meeting.slots;
    return p->tile->shared + slot * p->s->slot_bytes + p->panel.offset * tw_partial_bytes(p);
}

void tw_send_partial(const tw_progress *p, const char *sums, int64_t slot) {
    char *to = slot_at(p, slot);
    p->layout->choice.kernel->set->store(&(tw_storing){sums, 0, 1, p->panel.columns, to,
                                                       p->s->key.problem.partials, 0,
                                                       tw_partial_bytes(p), NULL});
    tw_note_written(p->tile, to, p->panel.columns * tw_partial_bytes(p));
}

int64_t tw_adding_scratch_bytes(const tw_choice *choice) {
    return tw_summer_bytes(choice->kernel->set, choice->panel, choice->parts);
}

void tw_add_partials(tw_progress *p) {
    const tw_choice *choice = &p->layout->choice;
    const tw_adder *adder = &p->layout->meeting.adders[p->part_number];
    if (adder->first_sum == adder[1].first_sum || !tw_next_panel(choice, p->call, &p->panel))
        return;
    tw_folder summer = tw_open_summer(p->tile, choice->kernel->set, choice->panel, choice->parts);
    do {
        for (int64_t i = adder->first_sum; i < adder[1].first_sum; i++) {
            const tw_sum *sum = &p->layout->meeting.sums[i];
            const tw_partial_rows rows = {slot_at(p, sum->first_slot), p->s->key.problem.partials,
                                          sum->depth, p->s->slot_bytes};
            tw_store_rows(p, tw_sum_rows(p->tile, &summer, &rows, p->panel.columns), sum->row, 1);
            tw_note_held(p->tile, p->panel.columns * (int64_t)tw_dtype_size(p->call->c->dtype));
        }
    } while (tw_next_panel(choice, p->call, &p->panel));
}
