/* A product's problem and choices, for its report. */
#ifndef TW_MATMUL_REPORT_H
#define TW_MATMUL_REPORT_H

#include "matmul/draft.h"

json_t *tw_describe_product(const tw_schedule *schedule);

#endif
