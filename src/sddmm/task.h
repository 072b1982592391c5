/* One tile's share of dense x dense = sparse.
 *
 * The problem is posed as sparse x dense is, with Y's transpose for B, the depth for n, and X where
 * C would be. A kernel leaves its results in the order of its stream, and `origins` takes them from
 * there to the entries. With one slice of one panel that is done at once. Otherwise each slice adds
 * up its own copy of all the results among the shared bytes, and a last stage adds those. */
#ifndef TW_SDDMM_TASK_H
#define TW_SDDMM_TASK_H

#include "matmul/bands.h"

/* How many results are handed on at a time, unless one group has more. */
enum { TW_RESULTS_AT_ONCE = 2048 };

/* The call's `values` are the results, in the pattern's order, and its `finish` scales them. */
void tw_sample_part(tw_progress *p);
void tw_collect_part(tw_progress *p);

/* The scratch that each needs. `results` is the most that a group has. */
int64_t tw_sampling_scratch_bytes(const tw_choice *choice, int64_t band_rows, int64_t results);
int64_t tw_collecting_scratch_bytes(const tw_choice *choice);

#endif
