/* From a row of states to the caller's output: the mean's division or the logarithm, then scale,
 * update and the cast. */
#ifndef TW_OPS_REDUCE_FINISH_H
#define TW_OPS_REDUCE_FINISH_H

#include "ops/reduce/problem.h"

void tw_finish_reduction(const tw_reduce_problem *problem, const char *state, int64_t plane,
                         int64_t count, char *out, int64_t stride);

#endif
