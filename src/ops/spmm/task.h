/* One tile's share of an SpMM, and SpMM as the planner knows it. */
#ifndef TW_OPS_SPMM_TASK_H
#define TW_OPS_SPMM_TASK_H

#include "ops/spmm/call.h"
#include "sparse/product/loops.h"

void tw_run_spmm_task(tw_tile *tile, int64_t task);

/* Runs a plan on a call that is checked and bound. */
tw_status tw_run_spmm(const tw_plan *plan, tw_spmm_call *call, const tw_run_options *run);

extern const tw_product tw_spmm_product; /* operation.c */

#endif
