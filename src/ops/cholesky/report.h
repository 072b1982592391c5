/* What a plan for Cholesky factors says of itself. */
#ifndef TW_OPS_CHOLESKY_REPORT_H
#define TW_OPS_CHOLESKY_REPORT_H

#include "ops/cholesky/schedule.h"
#include "plan/load.h"

json_t *tw_describe_cholesky(const tw_schedule *schedule);

#endif
