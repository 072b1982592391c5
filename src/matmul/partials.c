#include "matmul/partials.h"

#include <string.h>

#include "reduce/fold.h"

static int64_t partial_size(const tw_share_of_product *share) {
    return (int64_t)tw_dtype_size(share->s->key.problem.partials);
}

static char *slot_at(const tw_share_of_product *share, const tw_panel *panel, int64_t slot) {
    return share->slots + slot * share->s->slot_bytes + panel->offset * partial_size(share);
}

void tw_send_partial(const tw_tile *tile, const tw_share_of_product *share, const tw_panel *panel,
                     const char *sums, int64_t slot) {
    char *to = slot_at(share, panel, slot);
    share->s->layout.choice.kernel->set->store(&(tw_storing){sums, 0, 1, panel->columns, to,
                                                             share->s->key.problem.partials, 0,
                                                             partial_size(share), NULL});
    tw_note_written(tile, to, panel->columns * partial_size(share));
}

static const tw_fold_kernel *summing_kernel(const tw_choice *choice) {
    return tw_find_fold_kernel(choice->kernel->set->isa, choice->kernel->set->dtype, TW_SUM);
}

/* A row's slots, without their place. */
static tw_terms terms_of(int64_t depth) {
    const tw_folding folding = {depth, depth, 1, 1, false};
    return (tw_terms){.rank = 1, .folding = folding, .end_unit = tw_units(&folding)};
}

/* No row has more pieces than there are parts. */
static int64_t height_for(const tw_choice *choice) {
    const tw_terms deepest = terms_of(choice->parts);
    return tw_fold_height(&deepest);
}

int64_t tw_adding_scratch_bytes(const tw_choice *choice) {
    return tw_folder_bytes(summing_kernel(choice), choice->panel, height_for(choice));
}

static void add_row(const tw_tile *tile, const tw_share_of_product *share, const tw_panel *panel,
                    tw_folder *folder, const tw_sum *sum) {
    const tw_matmul_call *call = tile->call;
    tw_terms terms = terms_of(sum->depth);
    terms.data = slot_at(share, panel, sum->first_slot);
    terms.dtype = share->s->key.problem.partials;
    terms.column_stride = partial_size(share);
    terms.dimensions = &(tw_dimension){sum->depth, share->s->slot_bytes, 0};
    if (sum->depth)
        tw_fold(folder, &terms, panel->columns, folder->tree.top);
    else
        memset(folder->tree.top, 0, (size_t)(panel->columns * folder->size));
    tw_store_rows(share->s->layout.choice.kernel->set, call, panel, folder->tree.top, 0, sum->row,
                  1);
    for (int64_t i = 0; tile->ledger && i < sum->depth; i++)
        tw_note_read(tile, slot_at(share, panel, sum->first_slot + i),
                     panel->columns * partial_size(share));
    tw_note_held(tile, panel->columns * (int64_t)tw_dtype_size(call->c->dtype));
}

void tw_add_partials(tw_tile *tile, const tw_share_of_product *share) {
    const tw_layout *layout = &share->s->layout;
    const tw_choice *choice = &layout->choice;
    const tw_adder *adder = &layout->meeting.adders[share->part];
    tw_panel panel = tw_open_slice(choice, tile->call, share->slice);
    if (adder->first_sum == adder[1].first_sum || !tw_next_panel(choice, tile->call, &panel))
        return;
    tw_folder folder =
        tw_open_folder(tile, summing_kernel(choice), choice->panel, height_for(choice));
    do {
        for (int64_t i = adder->first_sum; i < adder[1].first_sum; i++)
            add_row(tile, share, &panel, &folder, &layout->meeting.sums[i]);
    } while (tw_next_panel(choice, tile->call, &panel));
    if (!tw_has_caches(&tile->schedule->target))
        tw_note_scratch(tile, 0); /* such a tile adds in its registers */
}
