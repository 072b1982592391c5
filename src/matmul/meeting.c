#include "matmul/meeting.h"

#include "base/memory.h"

typedef struct {
    const tw_deal *deal;
    int64_t parts, rows;
    tw_meeting *meeting;
    tw_sum *of_row;
    int32_t *holders;  /* of each slot */
    int32_t *adder_of; /* each row */
} arranger;

/* Returns the number of sums. */
static int64_t count_slots(arranger *a) {
    int64_t sums = 0;
    for (int64_t piece = 0; piece < a->deal->hands[a->parts].first_piece; piece++)
        a->of_row[a->deal->pieces[piece].row].depth++;
    for (int64_t row = 0; row < a->rows; row++) {
        const int32_t depth = a->of_row[row].depth;
        a->of_row[row] = (tw_sum){a->meeting->slots, (int32_t)row, depth};
        a->meeting->slots += depth == 1 ? 0 : depth;
        sums += depth != 1;
    }
    return sums;
}

/* `adder_of` counts each row's slots meanwhile. */
static void give_slots(arranger *a) {
    for (int64_t part = 0; part < a->parts; part++) {
        const tw_hand *hand = &a->deal->hands[part];
        for (int64_t piece = hand->first_piece; piece < hand[1].first_piece; piece++) {
            const tw_sum *sum = &a->of_row[a->deal->pieces[piece].row];
            const int64_t slot = sum->first_slot + a->adder_of[sum->row]++;
            a->meeting->destinations[piece] = sum->depth == 1 ? sum->row : ~slot;
            if (sum->depth > 1) {
                a->holders[slot] = (int32_t)part;
                a->meeting->adders[part].slots++;
            }
        }
    }
}

/* While parts are chosen, `first_sum` counts their sums. */
static int64_t load_of(const tw_adder *adder) {
    return adder->terms + adder->first_sum;
}

static void choose_adders(arranger *a, int64_t sums) {
    tw_adder *adders = a->meeting->adders;
    const int64_t fair = tw_ceil_div(a->meeting->slots + sums, a->parts);
    int64_t spare = 0; /* the first part with less than that */
    for (const tw_sum *sum = a->of_row; sum < a->of_row + a->rows; sum++) {
        if (sum->depth == 1)
            continue;
        int64_t best = -1;
        for (int64_t slot = sum->first_slot; slot < sum->first_slot + sum->depth; slot++)
            if (load_of(&adders[a->holders[slot]]) < (best < 0 ? fair : load_of(&adders[best])))
                best = a->holders[slot];
        while (spare + 1 < a->parts && load_of(&adders[spare]) >= fair)
            spare++;
        tw_adder *adder = &adders[best < 0 ? spare : best];
        a->adder_of[sum->row] = (int32_t)(adder - adders);
        adder->first_sum++;
        adder->terms += sum->depth;
        adder->foreign += sum->depth - (best >= 0);
    }
}

static void list_sums(arranger *a) {
    tw_adder *adders = a->meeting->adders;
    for (int64_t part = 1; part <= a->parts; part++)
        adders[part].first_sum += adders[part - 1].first_sum;
    for (int64_t row = a->rows - 1; row >= 0; row--)
        if (a->of_row[row].depth != 1)
            a->meeting->sums[--adders[a->adder_of[row]].first_sum] = a->of_row[row];
}

static tw_status arrange(arranger *a) {
    const int64_t sums = count_slots(a);
    a->holders = tw_allocate(a->meeting->slots, sizeof *a->holders);
    a->meeting->sums = tw_allocate(sums, sizeof(tw_sum));
    if (!a->holders || !a->meeting->sums)
        return TW_ERROR_MEMORY;
    give_slots(a);
    choose_adders(a, sums);
    list_sums(a);
    return TW_OK;
}

tw_status tw_arrange_meeting(const tw_deal *deal, int64_t parts, int64_t rows,
                             tw_meeting *meeting) {
    arranger a = {.deal = deal,
                  .parts = parts,
                  .rows = rows,
                  .meeting = meeting,
                  .of_row = tw_allocate_zeros(rows, sizeof(tw_sum)),
                  .adder_of = tw_allocate_zeros(rows, sizeof(int32_t))};
    meeting->destinations = tw_allocate(deal->hands[parts].first_piece, sizeof(int64_t));
    meeting->adders = tw_allocate_zeros(parts + 1, sizeof(tw_adder));
    const bool allocated = a.of_row && a.adder_of && meeting->destinations && meeting->adders;
    const tw_status status = allocated ? arrange(&a) : TW_ERROR_MEMORY;
    free(a.of_row);
    free(a.adder_of);
    free(a.holders);
    return status;
}

tw_status tw_list_rows(const tw_deal *deal, int64_t parts, const int32_t *order,
                       tw_meeting *meeting) {
    meeting->destinations = tw_allocate(deal->hands[parts].first_piece, sizeof(int64_t));
    for (int64_t i = 0; meeting->destinations && i < deal->hands[parts].first_piece; i++)
        meeting->destinations[i] = order ? order[deal->pieces[i].row] : deal->pieces[i].row;
    return meeting->destinations ? TW_OK : TW_ERROR_MEMORY;
}

void tw_clear_meeting(tw_meeting *meeting) {
    free(meeting->destinations);
    free(meeting->adders);
    free(meeting->sums);
}
