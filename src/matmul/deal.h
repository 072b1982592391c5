/* Which entries each part gets. A part is a list of *pieces*, each the entries of one row that fall
 * to it, in the order of their columns. */
#ifndef TW_MATMUL_DEAL_H
#define TW_MATMUL_DEAL_H

#include "matmul/choice.h"
#include "matmul/survey.h"

typedef struct {
    int64_t begin; /* a place in the deal's order of entries */
    int32_t row, count;
} tw_row_piece;

typedef struct {
    int64_t first_piece;
    int64_t block_rows, blocks;
    int64_t range,
        range_begin; /* of A's columns: how many its range has, and the first; 0 with strips */
} tw_hand;

typedef struct {
    tw_hand *hands; /* of each part, and one more */
    tw_row_piece *pieces;
    int64_t *entries; /* at each place; NULL: the pattern's own order */
} tw_deal;

/* `deal` starts from zeros. Clear it whether or not this fails. */
tw_status tw_deal_out(const tw_survey *survey, const tw_choice *choice, tw_deal *deal);
void tw_clear_deal(tw_deal *deal);

/* Whether reordering would move enough to matter. */
tw_status tw_has_light_lines(const tw_survey *survey, bool *found);

static inline int64_t tw_entry_at(const tw_deal *deal, int64_t place) {
    return deal->entries ? deal->entries[place] : place;
}

#endif
