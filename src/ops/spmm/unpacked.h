/* SpMM straight from a matrix's arrays, with no analysis and nothing kept. */
#ifndef TW_OPS_SPMM_UNPACKED_H
#define TW_OPS_SPMM_UNPACKED_H

#include "ops/spmm/call.h"
#include "plan/schedule.h"

/* The problem's A, which is the transpose of a matrix on the right. As triples, `outer` holds A's
 * columns and `inner` its rows. */
typedef struct {
    tw_format format; /* CSR, CSC or COO */
    int64_t entries;
    const char *outer, *inner, *values;
    tw_dtype outer_type, inner_type, value_type;
    /* The caller's arrays, whose indices are then checked before C is written. NULL: they hold. */
    const tw_sparse_arrays *unchecked;
    bool any_order; /* no plan is to repeat these bits, so a row may be summed in any order */
} tw_unpacked;

/* In constant time. Gives a new reference. */
tw_status tw_schedule_unpacked(const tw_unpacked *a, const tw_product_problem *problem,
                               const tw_spmm_call *call, tw_schedule **out);

/* What the model expects one run to take. */
double tw_unpacked_cycles(const tw_schedule *schedule);

tw_status tw_run_unpacked(const tw_schedule *schedule, const tw_unpacked *a,
                          const tw_spmm_call *call, const tw_run_options *run);

#endif
