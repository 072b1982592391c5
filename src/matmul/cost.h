/* The cost model of a product. The search prices estimated work with it, and the schedule's tasks
 * are priced on exact counts. */
#ifndef TW_MATMUL_COST_H
#define TW_MATMUL_COST_H

#include "matmul/problem.h"
#include "matmul/work.h"
#include "plan/schedule.h"

typedef struct {
    const tw_matmul_problem *problem;
    const tw_profile *profile;
    const tw_target *target;
} tw_matmul_model;

/* Of one part's work on a slice of `columns`. If the sweeps' instructions alone pass `limit`, the
 * rest is left out. */
tw_cycles tw_price_work(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work,
                        int64_t columns, double limit);

/* Whether a sweep's rows are better sorted by length than left in order. */
bool tw_sorting_pays(const tw_matmul_model *model, const tw_choice *choice);

/* Whether the operands are far enough for prefetching to repay the loads that it takes. */
bool tw_prefetching_pays(const tw_matmul_model *model, const tw_choice *choice);

#endif
