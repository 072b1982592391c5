/* A task normalises a range of the lines along the last axis. To the kernel they are columns, as a
 * product's tokens are. */
#include "ops/norm/norm.h"

#include "kernel/kernel.h"
#include "plan/executor.h"
#include "plan/planner.h"
#include "tensor/tensor.h"

/* Tasks take whole groups of lines, so that no two write one cache line where lines interleave. */
enum { GROUP = 16, LOADS_A_VECTOR = 12 /* what three passes through the second cache cost */ };

typedef struct {
    tw_norm_args norm;
    const tw_tensor *x, *y;
    int64_t run, runs; /* lines at one stride, and how many such runs there are */
} norm_call;

static void run_task(tw_tile *tile, int64_t task) {
    const norm_call *call = tile->call;
    const tw_schedule *s = tile->schedule;
    tw_norm_args norm = call->norm;
    tw_norm_kernel *kernel =
        tw_find_kernel_set(s->target.isa, norm.dtype == TW_F64 ? TW_F64 : TW_F32)->norm;
    const int64_t across = tw_ceil_div(call->run, GROUP), groups = across * call->runs;
    const int64_t end = tw_share(groups, s->tasks.count, task + 1);
    for (int64_t i = tw_share(groups, s->tasks.count, task); i < end && tw_poll() == TW_OK; i++) {
        const int64_t first = i % across * GROUP, line = i / across * call->run + first;
        norm.x.data = tw_line_at(call->x, line);
        norm.y = tw_line_at(call->y, line);
        norm.columns = tw_min(GROUP, call->run - first);
        kernel(&norm);
    }
}

/* The problem, rounded so that few schedules serve all shapes. */
typedef struct {
    int64_t groups, group_bytes;
} norm_key;

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    (void)candidate;
    const norm_key *key = p->request->key;
    const tw_target *target = p->target;
    if (!(*out = tw_schedule_create(sizeof **out, p->request->operation, target)))
        return TW_ERROR_MEMORY;
    const double cycles = (double)key->groups * (double)key->group_bytes * LOADS_A_VECTOR *
                          target->core[TW_VECTOR_LOAD] / tw_isa_vector_bytes(target->isa);
    const int64_t tasks = tw_tiles_worth(target, cycles, key->groups);
    TW_TRY(tw_add_stage(*out, "normalise"));
    for (int task = 0; task < tasks; task++)
        TW_TRY(tw_add_task(*out, (tw_task){task, .cycles.compute = cycles / (double)tasks}));
    return TW_OK;
}

static const tw_plan_strategy strategies[] = {{.name = "lines", .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(tw_candidate)};
static const tw_operation operation = {.name = "norm", .space = &space, .run = run_task};

static int64_t leading_bit(int64_t count) {
    return INT64_C(1) << (63 - __builtin_clzll((uint64_t)count));
}

/* The axes before the last that continue one another in both tensors make a run. */
static void find_runs(norm_call *call) {
    const tw_tensor *x = call->x, *y = call->y;
    call->run = 1;
    for (int axis = x->rank - 2; axis >= 0; axis--) {
        int64_t x_end, y_end;
        if (call->run == 1) {
            call->norm.x.column = x->strides[axis];
            call->norm.y_column = y->strides[axis];
        } else if (x->shape[axis] > 1 &&
                   !(tw_multiply(call->run, call->norm.x.column, &x_end) &&
                     tw_multiply(call->run, call->norm.y_column, &y_end) &&
                     x_end == x->strides[axis] && y_end == y->strides[axis])) {
            break;
        }
        call->run *= x->shape[axis];
    }
    call->runs = tw_lines_of(x).count / call->run;
}

tw_status tw_run_norm(const tw_tensor *x, const tw_tensor *y, const tw_norm_args *norm,
                      const tw_run_options *run) {
    if (!tw_tensor_elements(x))
        return TW_OK;
    norm_call call = {.norm = *norm, .x = x, .y = y};
    call.norm.x.row = x->strides[x->rank - 1];
    call.norm.y_row = y->strides[y->rank - 1];
    find_runs(&call);
    const norm_key key = {
        leading_bit(tw_ceil_div(call.run, GROUP) * call.runs),
        leading_bit(tw_min(call.run, GROUP) * norm->rows * (int64_t)tw_dtype_size(norm->dtype))};
    tw_schedule *s;
    TW_TRY(tw_schedule_for(&(tw_request){&operation, &key, .key_bytes = sizeof key}, &s));
    /* A product's own workspace and check are not this schedule's, which needs neither. */
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    tw_status status = tw_take_options(&options, run, "run");
    options.check = NULL;
    if (status == TW_OK)
        status = tw_execute(s, &call, &options);
    tw_release(s);
    return status;
}

tw_status tw_take_vector(const tw_tensor *vector, const char *name, int64_t length,
                         const tw_tensor *output, tw_epilogue_operand *out) {
    *out = (tw_epilogue_operand){0};
    if (!vector)
        return TW_OK;
    TW_TRY(tw_check_input(vector, name));
    if (vector->dtype != output->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "%s holds %s, but the result is in %s", name,
                       tw_dtype_name(vector->dtype), tw_dtype_name(output->dtype));
    if (vector->rank != 1 || vector->shape[0] != length)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but there are %" PRId64 " outputs", name,
                       tw_show_shape(vector->rank, vector->shape).text, length);
    *out = (tw_epilogue_operand){vector->data, length > 1 ? vector->strides[0] : 0, 0};
    return tw_check_apart(output, "the output", vector, name);
}

tw_status tw_take_norm(const tw_norm *norm, int64_t length, const tw_tensor *output,
                       tw_norm_args *out) {
    tw_norm n = TW_NORM_INIT;
    TW_TRY(tw_take_options(&n, norm, "norm"));
    if (!(n.epsilon >= 0))
        return TW_FAIL(TW_ERROR_VALUE, "the norm's epsilon is %g, but must be 0 or more",
                       n.epsilon);
    *out = (tw_norm_args){
        .rows = length, .dtype = output->dtype, .centred = !n.rms, .epsilon = n.epsilon};
    TW_TRY(tw_take_vector(n.weight, "the norm's weight", length, output, &out->weight));
    return tw_take_vector(n.bias, "the norm's bias", length, output, &out->bias);
}

static bool is_same_view(const tw_tensor *x, const tw_tensor *y) {
    bool same = x->data == y->data;
    for (int axis = 0; axis < x->rank; axis++)
        same &= x->shape[axis] <= 1 || x->strides[axis] == y->strides[axis];
    return same;
}

tw_status tw_normalize(const tw_tensor *x, const tw_tensor *y, const tw_norm *norm,
                       const tw_run_options *run) {
    TW_TRY(tw_check_input(x, "x"));
    TW_TRY(tw_check_output(y, "the output"));
    TW_TRY(tw_check_float(x->dtype, "x"));
    if (y->dtype != x->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "the output holds %s, but x holds %s",
                       tw_dtype_name(y->dtype), tw_dtype_name(x->dtype));
    if (x->rank == 0)
        return TW_FAIL(TW_ERROR_VALUE, "x has shape (), and no axis to normalise along");
    if (!tw_has_shape(y, x->rank, x->shape))
        return TW_FAIL(TW_ERROR_VALUE, "the output has shape %s, but x has %s",
                       tw_show_shape(y->rank, y->shape).text,
                       tw_show_shape(x->rank, x->shape).text);
    if (!is_same_view(x, y))
        TW_TRY(tw_check_apart(y, "the output", x, "x"));
    tw_norm_args args;
    TW_TRY(tw_take_norm(norm, x->shape[x->rank - 1], y, &args));
    return tw_run_norm(x, y, &args, run);
}
