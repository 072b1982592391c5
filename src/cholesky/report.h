/* What a plan for Cholesky factors says of itself. */
#ifndef TW_CHOLESKY_REPORT_H
#define TW_CHOLESKY_REPORT_H

#include "cholesky/schedule.h"
#include "plan/load.h"

json_t *tw_describe_cholesky(const tw_schedule *schedule);
json_t *tw_describe_cholesky_candidate(const tw_cholesky_schedule *s, const tw_load *load);

#endif
