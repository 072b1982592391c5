/* The softmax of each row of a sparse matrix, and its gradient. A task is a range of rows. Values
 * that the kernel cannot read where they lie, those of 16 bits and those of a transpose, go through
 * scratch a row at a time. */
#include "format/sparse.h"
#include "kernel/kernel.h"
#include "ops/attention/attention.h"
#include "plan/executor.h"
#include "plan/planner.h"
#include "tensor/element.h"

/* A row's overhead, in entries, and an entry's cost, in FMAs. */
enum { ROW_WEIGHT = 48, FMAS_AN_ENTRY = 3 };

typedef struct {
    tw_schedule schedule;
    int64_t longest_row;
} softmax_schedule;

typedef struct {
    const tw_pattern *pattern;
    const int64_t *origins; /* NULL: the values are in the pattern's order */
    const tw_csr *x, *gradient, *out;
    double scale;
} softmax_call;

static const char *row_of(const softmax_call *call, const tw_csr *csr, tw_dtype dtype, int64_t row,
                          char *spare) {
    const int64_t begin = call->pattern->pointers[row], end = call->pattern->pointers[row + 1];
    if (csr->dtype == dtype && !call->origins)
        return (const char *)csr->values + begin * (int64_t)tw_dtype_size(dtype);
    for (int64_t i = begin; i < end; i++)
        tw_set_real(spare, dtype, i - begin,
                    tw_get_real(csr->values, csr->dtype, call->origins ? call->origins[i] : i));
    return spare;
}

static void run(tw_tile *tile, int64_t task) {
    const softmax_schedule *s = (const softmax_schedule *)tile->schedule;
    const softmax_call *call = tile->call;
    const tw_pattern *pattern = call->pattern;
    const tw_csr *out = call->out;
    const tw_dtype dtype = out->dtype == TW_F64 ? TW_F64 : TW_F32;
    const tw_attention_kernel *kernel =
        tw_find_kernel_set(s->schedule.target.isa, dtype)->attention;
    char *spare = tw_take_scratch(tile, s->longest_row * (int64_t)sizeof(double));
    char *other = tw_take_scratch(tile, s->longest_row * (int64_t)sizeof(double));
    const int64_t tasks = s->schedule.tasks.count,
                  end = tw_row_at_share(pattern, ROW_WEIGHT, tasks, task + 1);
    for (int64_t row = tw_row_at_share(pattern, ROW_WEIGHT, tasks, task); row < end; row++) {
        const int64_t begin = pattern->pointers[row], count = pattern->pointers[row + 1] - begin;
        if (tw_poll_between(begin, begin + count) != TW_OK)
            return;
        const char *x = row_of(call, call->x, dtype, row, spare);
        char *to = x == spare ? spare : (char *)out->values + begin * (int64_t)tw_dtype_size(dtype);
        if (call->gradient)
            kernel->softmax_gradient(x, row_of(call, call->gradient, dtype, row, other), count,
                                     call->scale, to);
        else
            kernel->softmax(x, count, call->scale, to);
        for (int64_t i = begin; to == spare && i < begin + count; i++)
            tw_set_real(out->values, out->dtype, call->origins ? call->origins[i] : i,
                        tw_get_real(spare, dtype, i - begin));
    }
}

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const tw_pattern *pattern = p->request->context;
    const tw_target *target = p->target;
    softmax_schedule *s = tw_schedule_create(sizeof *s, p->request->operation, target);
    if (!(*out = (tw_schedule *)s))
        return TW_ERROR_MEMORY;
    for (int64_t row = 0; row < pattern->rows; row++)
        s->longest_row =
            tw_max(s->longest_row, pattern->pointers[row + 1] - pattern->pointers[row]);
    const double cycles = (double)(pattern->entries + ROW_WEIGHT * pattern->rows) * FMAS_AN_ENTRY *
                          target->core[TW_FMA];
    const int64_t tasks = tw_tiles_worth(target, cycles, pattern->rows);
    TW_TRY(tw_add_stage(&s->schedule, "softmax"));
    for (int task = 0; task < tasks; task++)
        TW_TRY(tw_add_task(
            &s->schedule,
            (tw_task){.tile = task,
                      .cycles.compute = cycles / (double)tasks,
                      .scratch_bytes =
                          2 * tw_scratch_size(s->longest_row * (int64_t)sizeof(double))}));
    return TW_OK;
}

static const tw_plan_strategy strategies[] = {{.name = "rows", .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation operation = {.name = "softmax", .space = &space, .run = run};

static tw_status execute(tw_pattern *pattern, const softmax_call *call,
                         const tw_run_options *options) {
    tw_schedule *s;
    TW_TRY(
        tw_schedule_for(&(tw_request){&operation, .context = pattern, .cache = &pattern->schedules,
                                      .cache_budget = tw_cache_budget(pattern)},
                        &s));
    const tw_status status = tw_execute(s, call, options);
    tw_release(s);
    return status;
}

static tw_status run_by_rows(const tw_sparse *x, const tw_csr *gradient, double scale,
                             const tw_run_options *options, tw_sparse **out) {
    TW_REQUIRE(out);
    TW_TRY(tw_check_scale(scale));
    tw_pattern *pattern = tw_pattern_by_rows(x, false);
    tw_csr *csr = pattern ? tw_csr_create(x->csr->pattern, x->csr->dtype) : NULL;
    if (!csr)
        return tw_null_status();
    const softmax_call call = {
        pattern, x->transposed ? pattern->origins : NULL, x->csr, gradient, csr, scale};
    const tw_status status = execute(pattern, &call, options);
    if (status == TW_OK)
        return tw_sparse_adopt(csr, x->transposed, out);
    tw_release(csr);
    return status;
}

tw_status tw_softmax(const tw_sparse *scores, double scale, const tw_run_options *options,
                     tw_sparse **out) {
    TW_REQUIRE(scores);
    return run_by_rows(scores, NULL, scale, options, out);
}

tw_status tw_softmax_gradient(const tw_sparse *weights, const tw_sparse *gradient, double scale,
                              const tw_run_options *options, tw_sparse **out) {
    TW_REQUIRE(weights);
    TW_REQUIRE(gradient);
    if (gradient->csr->pattern != weights->csr->pattern ||
        gradient->transposed != weights->transposed)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the gradient does not share the weights' pattern: make it from them with "
                       "with_values or sddmm");
    return run_by_rows(weights, gradient->csr, scale, options, out);
}
