/* Encodes a layout's sweeps. Every band of every block is a *cell*. Threads take ranges of cells
 * and write streams of their own, which are then joined, so the layout is the same on any number.
 */
#ifndef TW_SPARSE_SWEEPS_H
#define TW_SPARSE_SWEEPS_H

#include "sparse/layout.h"

/* `layout` has its configuration, parts, blocks and room for its places. `ranks` has, for each
 * part, the entries' places in its list of columns, in the partitioning's order; `entries` has
 * their places in A, or is NULL if those are the same. */
tw_status tw_encode_sweeps(const tw_row_piece *pieces, const int32_t *const *ranks,
                           const int64_t *entries, int threads, tw_layout *layout);

#endif
