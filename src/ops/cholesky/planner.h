/* Chooses a strategy, a block size and the teams. */
#ifndef TW_OPS_CHOLESKY_PLANNER_H
#define TW_OPS_CHOLESKY_PLANNER_H

#include "ops/cholesky/schedule.h"

tw_status tw_schedule_cholesky(const tw_cholesky_problem *problem,
                               const tw_cholesky_options *options, tw_cholesky_schedule **out);

#endif
