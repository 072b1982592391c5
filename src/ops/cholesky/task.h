/* Runs one task of a schedule for Cholesky factors or triangular solves. */
#ifndef TW_OPS_CHOLESKY_TASK_H
#define TW_OPS_CHOLESKY_TASK_H

#include "plan/tile.h"

void tw_run_cholesky_task(tw_tile *tile, int64_t task);

#endif
