/* One rank's product, split by what must wait for messages:
 *
 *     C = epilogue(own B + far H),    where H is the rows that arrive.
 *
 * The border is the rows where `far` has entries. The others are finished at once. The border's
 * sums are begun with `own` in the working type, and are finished, clamped and rounded when H is
 * there. Nothing here communicates. */
#ifndef TW_MPI_SPLIT_H
#define TW_MPI_SPLIT_H

#include "format/sparse.h"

typedef struct {
    tw_plan *inner, *near, *far; /* `own` off and on the border, and `far`; NULL: no such rows */
    int64_t *border;             /* NULL: every row, or none */
    int64_t count;
    tw_tensor sums, bias; /* of the border; no data where C itself holds them */
} tw_split;

/* Of the tensors only the layouts count. `split` starts from zeros. Clear it whether or not this
 * fails. */
tw_status tw_plan_split(const tw_sparse *own, const tw_sparse *far, const tw_tensor *b,
                        const tw_tensor *h, const tw_tensor *c, tw_dtype working,
                        const tw_matmul_options *options, tw_split *split);
void tw_clear_split(tw_split *split);

typedef struct {
    const tw_tensor *b, *h, *c;
    tw_epilogue epilogue;
    const tw_run_options *run;
} tw_split_call;

/* In this order. Only the last reads H. */
tw_status tw_multiply_inner(const tw_split *split, const tw_split_call *call);
tw_status tw_begin_border(const tw_split *split, const tw_split_call *call);
tw_status tw_finish_border(const tw_split *split, const tw_split_call *call);

#endif
