/* Effort follows use: when a matrix's products are planned, and for which widths. */
#ifndef TW_OPS_SPMM_EFFORT_H
#define TW_OPS_SPMM_EFFORT_H

#include "format/sparse.h"
#include "ops/spmm/call.h"
#include "plan/schedule.h"

/* Lends the pattern of the problem's A. After NULL, return tw_null_status(). */
tw_pattern *tw_pattern_for(const tw_sparse *a, tw_side side);

/* Packs the values for a schedule of that pattern, into a plan of `bytes` bytes. */
tw_status tw_pack_plan(const tw_sparse *a, tw_side side, const tw_schedule *schedule, size_t bytes,
                       int thread_limit, tw_plan **out);

/* Runs a checked call that is not empty, unpacked or on the plan that the matrix has earned. */
tw_status tw_multiply_as_earned(const tw_sparse *a, const tw_product_problem *problem,
                                tw_spmm_call *call, const tw_run_options *run);

#endif
