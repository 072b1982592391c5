/* The public calls for attention. */
#include <string.h>

#include "ops/attention/attention.h"
#include "plan/executor.h"
#include "tensor/tensor.h"

/* For each thread. Backward, scratch grows with the keys, and one long sequence must not pin it. */
enum { MOST_KEPT_SCRATCH = 8 << 20 };

static tw_status plan_and_run(tw_attention_call *call, const tw_tensor *layout,
                              const tw_attention_options *options, const tw_run_options *run) {
    tw_attention_schedule *s;
    TW_TRY(tw_schedule_attention(call, layout, options, &s));
    tw_status status = tw_check_attention_memory(call);
    if (status == TW_OK)
        status = tw_execute(&s->schedule, call, run);
    if (s->schedule.scratch_bytes > MOST_KEPT_SCRATCH)
        free(tw_detach_scratch().memory);
    tw_release(s);
    return status;
}

tw_status tw_attention(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                       const tw_tensor *layout, const tw_tensor *out,
                       const tw_attention_options *options, const tw_run_options *run) {
    return plan_and_run(&(tw_attention_call){q, k, v, .out = out}, layout, options, run);
}

tw_status tw_attention_gradient(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                                const tw_tensor *layout, const tw_tensor *gradient,
                                const tw_tensor *at_q, const tw_tensor *at_k, const tw_tensor *at_v,
                                const tw_attention_options *options, const tw_run_options *run) {
    TW_REQUIRE(at_q);
    return plan_and_run(&(tw_attention_call){q, k, v, gradient, .at = {at_q, at_k, at_v}}, layout,
                        options, run);
}

tw_status tw_plan_attention(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                            const tw_tensor *layout, const tw_tensor *result,
                            const tw_attention_options *options, tw_plan **out) {
    TW_REQUIRE(out);
    tw_attention_options given = TW_ATTENTION_OPTIONS_INIT;
    TW_TRY(tw_take_options(&given, options, "options"));
    if (given.bias)
        return TW_FAIL(TW_ERROR_VALUE, "a plan holds no bias: pass it to tw_attention");
    tw_attention_schedule *s;
    TW_TRY(tw_schedule_attention(&(tw_attention_call){q, k, v, .out = result}, layout, &given, &s));
    tw_plan *plan = tw_plan_create(sizeof *plan, &s->schedule);
    tw_release(s);
    if (plan)
        *out = plan;
    return plan ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_run_attention(const tw_plan *plan, const tw_tensor *q, const tw_tensor *k,
                           const tw_tensor *v, const tw_tensor *out, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_attention_operation));
    const tw_attention_problem *planned = &((const tw_attention_schedule *)plan->schedule)->problem;
    const tw_attention_call call = {q, k, v, .out = out};
    tw_attention_problem problem;
    TW_TRY(tw_check_attention(&call, &problem));
    if (problem.input != planned->input || problem.output != planned->output)
        return TW_FAIL(TW_ERROR_TYPE, "q holds %s and out %s, but the plan is for %s and %s",
                       tw_dtype_name(problem.input), tw_dtype_name(problem.output),
                       tw_dtype_name(planned->input), tw_dtype_name(planned->output));
    int64_t shape[TW_MAX_RANK];
    memcpy(shape, planned->shape, sizeof shape);
    shape[planned->rank] = planned->queries;
    shape[planned->rank + 1] = planned->depth;
    if (!tw_has_shape(q, planned->rank + 2, shape) || problem.keys != planned->keys ||
        problem.value_depth != planned->value_depth)
        return TW_FAIL(TW_ERROR_VALUE,
                       "q has shape %s and v %s, but the plan is for q of %s and %" PRId64
                       " values of depth %" PRId64,
                       tw_show_shape(q->rank, q->shape).text, tw_show_shape(v->rank, v->shape).text,
                       tw_show_shape(planned->rank + 2, shape).text, planned->keys,
                       planned->value_depth);
    TW_TRY(tw_check_attention_memory(&call));
    return tw_execute(plan->schedule, &call, run);
}
