/* How much there is to do under a choice: estimated from a pattern's survey while searching, and
 * counted from the layout afterwards. */
#ifndef TW_MATMUL_WORK_H
#define TW_MATMUL_WORK_H

#include "matmul/layout.h"

/* What one part does for each panel. */
typedef struct {
    double rows, sweeps, groups, steps, shared_steps;
    double block_rows, blocks;       /* square ones */
    double range, used, packed_rows; /* of B: in its range, named, and packed */
    double slots;                    /* its rows that are partial */
    double sums, terms, foreign;     /* in the second stage */
} tw_work;

/* Of a busy part: what it is dealt, which depends only on the parts and k_split, and then the rest.
 */
tw_work tw_estimate_hand(const tw_survey *survey, const tw_choice *choice);
tw_work tw_estimate_work(const tw_survey *survey, const tw_choice *choice, tw_work hand);

tw_work tw_count_work(const tw_layout *layout, int64_t part);

/* What the indices, values and group headers of that work take. */
double tw_stream_bytes(const tw_choice *choice, const tw_work *work);

#endif
