/* The one executor. */
#ifndef TW_PLAN_EXECUTOR_H
#define TW_PLAN_EXECUTOR_H

#include "plan/schedule.h"

/* Runs every task on the operands in `call`. It can fail only before the first task starts. */
tw_status tw_execute(const tw_schedule *schedule, const void *call, const tw_run_options *run);

#endif
