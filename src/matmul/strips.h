/* Dealing by strips: block rows, or block columns, that the partitioner has grouped by the dense
 * data that they need. */
#ifndef TW_MATMUL_STRIPS_H
#define TW_MATMUL_STRIPS_H

#include "matmul/choice.h"
#include "matmul/survey.h"

/* Gives each block its part. */
tw_status tw_deal_strips(const tw_survey *survey, const tw_choice *choice, int32_t *part_of);

#endif
