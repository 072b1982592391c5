/* The one executor. */
#ifndef TW_PLAN_EXECUTOR_H
#define TW_PLAN_EXECUTOR_H

#include "plan/schedule.h"

/* How many threads run a schedule, under a caller's limit if that is positive. */
int tw_team_for(const tw_schedule *schedule, int limit);

/* Runs every task on the operands in `call`. Once the first has started, only an interrupt can
 * make it fail: a long task calls tw_poll, and returns early if that fails. */
tw_status tw_execute(const tw_schedule *schedule, const void *call, const tw_run_options *run);

/* Runs a child plan inside one of its parent's tasks. It uses the parent's shared bytes, and the
 * scratch that the task has not taken, for which the parent must have planned. */
void tw_run_child(const tw_tile *parent, const tw_schedule *child, const void *call);

#endif
