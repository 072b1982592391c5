#include "sparse/split_k.h"

#include "base/interrupt.h"
#include "base/memory.h"

typedef struct {
    const tw_partitioning *partitioning;
    int64_t parts, rows;
    tw_split_k *split_k;
    tw_split_row *of_row;
    int32_t *holders;     /* of each slot */
    int32_t *combiner_of; /* each row */
} arranger;

/* Returns the number of rows for the combine stage: the split ones and the empty ones. */
static int64_t count_slots(arranger *a) {
    int64_t sums = 0;
    for (int64_t piece = 0; piece < a->partitioning->extents[a->parts].first_piece; piece++)
        a->of_row[a->partitioning->pieces[piece].row].depth++;
    for (int64_t row = 0; row < a->rows; row++) {
        const int32_t depth = a->of_row[row].depth;
        a->of_row[row] = (tw_split_row){a->split_k->slots, (int32_t)row, depth};
        a->split_k->slots += depth == 1 ? 0 : depth;
        sums += depth != 1;
    }
    return sums;
}

/* Until choose_combiners fills it, `combiner_of` counts the slots that each row has been given. */
static tw_status give_slots(arranger *a) {
    for (int64_t part = 0; part < a->parts; part++) {
        const tw_extent *extent = &a->partitioning->extents[part];
        for (int64_t piece = extent->first_piece; piece < extent[1].first_piece; piece++) {
            TW_TRY(tw_poll_at(piece));
            const tw_split_row *sum = &a->of_row[a->partitioning->pieces[piece].row];
            const int64_t slot = sum->first_slot + a->combiner_of[sum->row]++;
            a->split_k->destinations[piece] = sum->depth == 1 ? sum->row : ~slot;
            if (sum->depth > 1) {
                a->holders[slot] = (int32_t)part;
                a->split_k->combiners[part].slots++;
            }
        }
    }
    return TW_OK;
}

/* Until list_sums turns it into an offset, `first_sum` counts a part's rows to combine. */
static int64_t load_of(const tw_combiner *combiner) {
    return combiner->terms + combiner->first_sum;
}

static void choose_combiners(arranger *a, int64_t sums) {
    tw_combiner *combiners = a->split_k->combiners;
    const int64_t fair = tw_ceil_div(a->split_k->slots + sums, a->parts);
    int64_t spare = 0; /* the first part with less than that */
    for (const tw_split_row *sum = a->of_row; sum < a->of_row + a->rows; sum++) {
        if (sum->depth == 1)
            continue;
        int64_t best = -1;
        for (int64_t slot = sum->first_slot; slot < sum->first_slot + sum->depth; slot++)
            if (load_of(&combiners[a->holders[slot]]) <
                (best < 0 ? fair : load_of(&combiners[best])))
                best = a->holders[slot];
        while (spare + 1 < a->parts && load_of(&combiners[spare]) >= fair)
            spare++;
        tw_combiner *combiner = &combiners[best < 0 ? spare : best];
        a->combiner_of[sum->row] = (int32_t)(combiner - combiners);
        combiner->first_sum++;
        combiner->terms += sum->depth;
        combiner->foreign += sum->depth - (best >= 0);
    }
}

static void list_sums(arranger *a) {
    tw_combiner *combiners = a->split_k->combiners;
    for (int64_t part = 1; part <= a->parts; part++)
        combiners[part].first_sum += combiners[part - 1].first_sum;
    for (int64_t row = a->rows - 1; row >= 0; row--)
        if (a->of_row[row].depth != 1)
            a->split_k->sums[--combiners[a->combiner_of[row]].first_sum] = a->of_row[row];
}

static tw_status arrange(arranger *a) {
    const int64_t sums = count_slots(a);
    a->holders = tw_allocate(a->split_k->slots, sizeof *a->holders);
    a->split_k->sums = tw_allocate(sums, sizeof(tw_split_row));
    if (!a->holders || !a->split_k->sums)
        return TW_ERROR_MEMORY;
    TW_TRY(tw_poll());
    TW_TRY(give_slots(a));
    choose_combiners(a, sums);
    TW_TRY(tw_poll());
    list_sums(a);
    return TW_OK;
}

tw_status tw_assign_slots(const tw_partitioning *partitioning, int64_t parts, int64_t rows,
                          tw_split_k *split_k) {
    arranger a = {.partitioning = partitioning,
                  .parts = parts,
                  .rows = rows,
                  .split_k = split_k,
                  .of_row = tw_allocate_zeros(rows, sizeof(tw_split_row)),
                  .combiner_of = tw_allocate_zeros(rows, sizeof(int32_t))};
    split_k->destinations = tw_allocate(partitioning->extents[parts].first_piece, sizeof(int64_t));
    split_k->combiners = tw_allocate_zeros(parts + 1, sizeof(tw_combiner));
    const bool allocated = a.of_row && a.combiner_of && split_k->destinations && split_k->combiners;
    const tw_status status = allocated ? arrange(&a) : TW_ERROR_MEMORY;
    free(a.of_row);
    free(a.combiner_of);
    free(a.holders);
    return status;
}

tw_status tw_list_rows(const tw_partitioning *partitioning, int64_t parts, const int32_t *order,
                       tw_split_k *split_k) {
    split_k->destinations = tw_allocate(partitioning->extents[parts].first_piece, sizeof(int64_t));
    for (int64_t i = 0; split_k->destinations && i < partitioning->extents[parts].first_piece; i++)
        split_k->destinations[i] =
            order ? order[partitioning->pieces[i].row] : partitioning->pieces[i].row;
    return split_k->destinations ? TW_OK : TW_ERROR_MEMORY;
}

void tw_clear_split_k(tw_split_k *split_k) {
    free(split_k->destinations);
    free(split_k->combiners);
    free(split_k->sums);
}
