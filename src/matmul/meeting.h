/* Where the partial results of straddling parts meet.
 *
 * A row of C that lies in one part is stored by it. Any other has a *slot* for each of its pieces,
 * side by side among the shared bytes, and one part adds them up in the second stage: a part that
 * holds one of them, unless those are busy. A row with no pieces is the sum of none. */
#ifndef TW_MATMUL_MEETING_H
#define TW_MATMUL_MEETING_H

#include "matmul/deal.h"

typedef struct {
    int64_t first_slot;
    int32_t row, depth;
} tw_sum;

typedef struct {
    int64_t first_sum;
    int64_t terms, foreign; /* in its sums; and those of them that other parts hold */
    int64_t slots;          /* that it writes */
} tw_adder;

/* All zeros where parts are ranges of rows. Rows that are only listed have nothing but
 * destinations. */
typedef struct {
    int64_t slots;
    int64_t *destinations; /* of each piece: a row of C, or ~slot */
    tw_adder *adders;      /* of each part, and one more */
    tw_sum *sums;
} tw_meeting;

/* `meeting` starts from zeros. Clear it whether or not this fails. */
tw_status tw_arrange_meeting(const tw_deal *deal, int64_t parts, int64_t rows, tw_meeting *meeting);
/* Likewise for pieces that need not meet. Unless `order` is NULL, it names the deal's rows. */
tw_status tw_list_rows(const tw_deal *deal, int64_t parts, const int32_t *order,
                       tw_meeting *meeting);
void tw_clear_meeting(tw_meeting *meeting);

#endif
