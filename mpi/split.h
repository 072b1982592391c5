/* One rank's SpMM, split so that computation overlaps communication:
 *
 *     C = epilogue(own B + far H),    where H is the received rows.
 *
 * Boundary rows are those where `far` has entries. Interior rows are computed whole while messages
 * travel. The boundary's accumulators start from `own B` in the working type, and get `far H` and
 * the epilogue once H has arrived. Nothing here communicates. */
#ifndef TW_MPI_SPLIT_H
#define TW_MPI_SPLIT_H

#include "format/sparse.h"

typedef struct {
    tw_plan *interior, *near,
        *far;          /* `own` off and on the boundary, and `far`; NULL: no such rows */
    int64_t *boundary; /* NULL: every row, or none */
    int64_t count;
    tw_tensor accumulators, bias; /* of the boundary; no data where C itself holds them */
} tw_split;

/* Of the tensors only the layouts count. `split` starts zero-initialised. Clear it whether or not
 * this fails. */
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
tw_status tw_multiply_interior(const tw_split *split, const tw_split_call *call);
tw_status tw_begin_boundary(const tw_split *split, const tw_split_call *call);
tw_status tw_finish_boundary(const tw_split *split, const tw_split_call *call);

#endif
