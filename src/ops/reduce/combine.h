/* The combine stage of a split-K product, as a child plan: pairwise sums of rows of partial results
 * that lie in the parent's shared bytes. */
#ifndef TW_OPS_REDUCE_COMBINE_H
#define TW_OPS_REDUCE_COMBINE_H

#include "kernel/kernel.h"
#include "plan/schedule.h"

typedef struct {
    const char *data;
    tw_dtype dtype;
    int64_t count, stride, columns;
} tw_partial_rows;

/* The child's call. `next` gives the rows of one more sum, or false, and `store` takes that sum. */
typedef struct {
    bool (*next)(void *context, tw_partial_rows *rows);
    void (*store)(void *context, const char *sum, int64_t columns);
    void *context;
} tw_combine_call;

/* For sums of at most `depth` rows of `width` columns, in the set's type. */
int64_t tw_combine_scratch_bytes(const tw_kernel_set *set, int64_t width, int64_t depth);
tw_status tw_plan_combine(tw_schedule *parent, const tw_kernel_set *set, int64_t width,
                          int64_t depth);

/* Runs the parent's first child, which tw_plan_combine made. */
void tw_combine(tw_tile *tile, const tw_combine_call *call);

#endif
