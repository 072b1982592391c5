/* Sets of row or column numbers, as ascending lists. A rank's memory then follows what it holds,
 * and never the length of a whole axis. */
#ifndef TW_MPI_IDS_H
#define TW_MPI_IDS_H

#include "base/memory.h"

/* The distinct ids of a list, as an array of int32_t, which starts from {0}. */
tw_status tw_distinct_ids(const int32_t *ids, int64_t count, tw_array *set);

/* How many of an ascending list are below `id`: its index, if it is there. */
static inline int64_t tw_lower_bound(const int32_t *set, int64_t count, int64_t id) {
    const int32_t *low = set;
    for (; count > 1; count -= count / 2)
        low += low[count / 2 - 1] < id ? count / 2 : 0;
    return low - set + (count && *low < id);
}

/* A new array of the lower bound of each of `ids`. NULL when memory runs out. */
int64_t *tw_lower_bounds(const int32_t *set, int64_t members, const int32_t *ids, int64_t count);

#endif
