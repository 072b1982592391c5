/* From an attention and its layout to a schedule. A *unit* is one tile of queries of one item, and
 * a task is a run of units. */
#ifndef TW_OPS_ATTENTION_PLANNER_H
#define TW_OPS_ATTENTION_PLANNER_H

#include "ops/attention/task.h"

extern const tw_operation tw_attention_operation;

tw_status tw_schedule_attention(const tw_attention_call *call, const tw_tensor *layout,
                                const tw_attention_options *options, tw_attention_schedule **out);

#endif
