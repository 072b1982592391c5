/* The public calls for reductions. */
#include "ops/reduce/schedule.h"
#include "plan/executor.h"
#include "plan/reduction_cost.h"
#include "tensor/overlap.h"
#include "tensor/tensor.h"

enum { FEW = 4 }; /* a job of so many needs no allocation */

/* The caller's tensors: in `reductions`, or else in the two arrays. */
typedef struct {
    const tw_reduction *reductions;
    const tw_tensor *x, *out;
} tensors;

static tw_status check_operands(const tw_job *job, const tensors *given,
                                tw_reduce_operands *operands, tw_access *accesses) {
    for (int64_t i = 0; i < job->problems.count; i++) {
        tw_reduction r;
        if (given->reductions) {
            TW_TRY(tw_reduction_at(given->reductions, i, &r));
        } else {
            r = (tw_reduction){.x = &given->x[i], .out = &given->out[i]};
            TW_TRY(tw_check_same_layout(tw_problem_at(job, i), r.x, r.out));
        }
        TW_TRY(tw_check_input(r.x, "x"));
        TW_TRY(tw_check_output(r.out, "the output"));
        operands[i] = (tw_reduce_operands){r.x->data, r.out->data};
        accesses[2 * i] = (tw_access){.tensor = r.x};
        accesses[2 * i + 1] = (tw_access){.tensor = r.out, .written = true};
    }
    return tw_check_overlaps(accesses, 2 * job->problems.count);
}

static tw_status execute(const tw_reduce_schedule *s, const tensors *given,
                         const tw_run_options *run) {
    const tw_job *job = s->job;
    const bool few = job->problems.count <= FEW;
    tw_reduce_operands few_operands[FEW],
        *operands = few ? few_operands : tw_allocate(job->problems.count, sizeof *operands);
    tw_access few_accesses[2 * FEW],
        *accesses = few ? few_accesses : tw_allocate(2 * job->problems.count, sizeof *accesses);
    tw_status status =
        operands && accesses ? check_operands(job, given, operands, accesses) : TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = tw_execute(&s->schedule, operands, run);
    if (!few) {
        free(operands);
        free(accesses);
    }
    return status;
}

tw_status tw_reduce(const tw_reduction *reductions, int64_t count, const tw_run_options *run) {
    tw_reduce_schedule *s;
    TW_TRY(
        tw_schedule_reductions(reductions, count, &(tw_reduce_options)TW_REDUCE_OPTIONS_INIT, &s));
    tw_status status = execute(s, &(tensors){.reductions = reductions}, run);
    tw_release(s);
    return status;
}

tw_status tw_plan_reduce(const tw_reduction *reductions, int64_t count,
                         const tw_reduce_options *options, tw_plan **out) {
    TW_REQUIRE(out);
    tw_reduce_options given = TW_REDUCE_OPTIONS_INIT;
    TW_TRY(tw_take_options(&given, options, "options"));
    tw_reduce_schedule *s;
    TW_TRY(tw_schedule_reductions(reductions, count, &given, &s));
    tw_plan *plan = tw_plan_create(sizeof *plan, &s->schedule);
    tw_release(s);
    if (plan)
        *out = plan;
    return plan ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_run_reduce(const tw_plan *plan, const tw_tensor *x, const tw_tensor *out,
                        const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_reduce_operation));
    const tw_reduce_schedule *s = (const tw_reduce_schedule *)plan->schedule;
    if (s->job->problems.count > 0) {
        TW_REQUIRE(x);
        TW_REQUIRE(out);
    }
    return execute(s, &(tensors){.x = x, .out = out}, run);
}

tw_status tw_balanced_reduction_cycles(const tw_target *target, tw_reduce_op op, tw_dtype partials,
                                       int64_t tiles, int64_t values, int update, double *exchange,
                                       double *compute) {
    TW_REQUIRE(target);
    TW_REQUIRE(exchange);
    TW_REQUIRE(compute);
    TW_TRY(tw_check_reduce_op(op));
    if (!tw_dtype_size(partials))
        return TW_FAIL(TW_ERROR_TYPE, "partials: %d is no tw_dtype", (int)partials);
    TW_TRY(tw_check_target_type(target, partials));
    if (tiles < 1 || tiles > target->tiles || values < 0)
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s cannot reduce %" PRId64 " values over %" PRId64
                       " tiles: it has %" PRId64,
                       target->name, values, tiles, target->tiles);
    const double outputs = (double)tw_ceil_div(values, tiles);
    const double bytes = (double)tw_dtype_size(partials) * (double)tw_planes_of(op);
    const tw_cycles cycles = tw_price_reduction(
        target, &(tw_reduce_work){op == TW_SUM_SQUARES ? TW_SUM : op, partials, update, outputs,
                                  (double)tiles, (double)(tiles - 1) * outputs * bytes});
    const bool needed = tiles > 1 && values > 0;
    *exchange = needed ? cycles.exchange + target->barrier_cycles : 0;
    *compute = needed ? cycles.compute : 0;
    return TW_OK;
}
