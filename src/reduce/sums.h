/* The reduction engine as other operations use it: to add up rows of partial results that lie among
 * a schedule's shared bytes. */
#ifndef TW_REDUCE_SUMS_H
#define TW_REDUCE_SUMS_H

#include "kernel/kernel.h"
#include "reduce/fold.h"

typedef struct {
    const char *data;
    tw_dtype dtype;
    int64_t count, stride;
} tw_partial_rows;

/* For sums of at most `depth` rows of `width`, in the set's type. A tile without caches is counted
 * as adding in its registers, with no scratch. */
int64_t tw_summer_bytes(const tw_kernel_set *set, int64_t width, int64_t depth);
tw_folder tw_open_summer(tw_tile *tile, const tw_kernel_set *set, int64_t width, int64_t depth);

/* The sums lie in the summer until its next use. */
char *tw_sum_rows(const tw_tile *tile, tw_folder *summer, const tw_partial_rows *rows,
                  int64_t columns);

#endif
