/* One attention, checked: out = softmax(scale * Q K^T where the layout allows) V, for each item of
 * the leading axes. */
#ifndef TW_OPS_ATTENTION_PROBLEM_H
#define TW_OPS_ATTENTION_PROBLEM_H

#include <stdbool.h>

#include "base/status.h"

typedef struct {
    int64_t items, queries, keys, depth, value_depth;
    tw_dtype input, output;
} tw_attention_problem;

typedef struct {
    const tw_tensor *q, *k, *v, *out;
} tw_attention_call;

/* Checks the types and shapes, and then the memory. */
tw_status tw_pose_attention(const tw_attention_call *call, tw_attention_problem *problem);
tw_status tw_bind_attention(const tw_attention_call *call);

/* Checks the layout, and fills in whatever the options leave to their defaults. */
tw_status tw_settle_attention(const tw_attention_problem *problem, const tw_tensor *q,
                              const tw_tensor *layout, tw_attention_options *options);

/* Of the scores of a softmax. */
tw_status tw_check_scale(double scale);

#endif
