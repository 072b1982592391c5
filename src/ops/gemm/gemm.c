/* The public calls for products of dense stacks: the checks, and the canonical form. */
#include <string.h>

#include "ops/gemm/schedule.h"
#include "plan/executor.h"
#include "tensor/tensor.h"

static const char *const names[] = {"a", "b", "the result"};

/* As in NumPy, a vector is a row on the left and a column on the right, and C lacks that axis. */
static tw_status check_shapes(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c,
                              const int *cores) {
    const int batch = (int)tw_max(a->rank - cores[0], b->rank - cores[1]);
    bool fits = a->rank && b->rank && a->shape[a->rank - 1] == b->shape[b->rank - cores[1]];
    int64_t shape[TW_MAX_RANK];
    for (int back = 0; back < batch; back++)
        shape[back] = 1;
    if (!fits || !tw_broadcast(a, cores[0], batch, shape) ||
        !tw_broadcast(b, cores[1], batch, shape))
        return TW_FAIL(
            TW_ERROR_VALUE,
            "a has shape %s and b %s, but they must be (..., M, K) and (..., K, N), with "
            "leading axes that broadcast, or vectors (K,)",
            tw_show_shape(a->rank, a->shape).text, tw_show_shape(b->rank, b->shape).text);
    int rank = batch;
    if (a->rank > 1)
        shape[rank++] = a->shape[a->rank - 2];
    if (b->rank > 1)
        shape[rank++] = b->shape[b->rank - 1];
    if (!tw_has_shape(c, rank, shape))
        return TW_FAIL(TW_ERROR_VALUE, "the result has shape %s, but must have %s",
                       tw_show_shape(c->rank, c->shape).text, tw_show_shape(rank, shape).text);
    return TW_OK;
}

/* A batch axis along which one operand is broadcast only adds rows, or columns, to the other and to
 * C, if it continues their strides. Many small products then become one large one. */
static bool fold(const tw_loop *loop, int operand, int64_t *length, int64_t *stride,
                 int64_t *stride_of_c) {
    const int64_t own = loop->strides[operand], of_c = loop->strides[TW_GEMM_C];
    int64_t reach, reach_of_c;
    if (loop->length < 2 || loop->strides[!operand])
        return false;
    if (*length == 1) {
        *stride = own;
        *stride_of_c = of_c;
    } else if (!tw_multiply(*length, *stride, &reach) || reach != own ||
               !tw_multiply(*length, *stride_of_c, &reach_of_c) || reach_of_c != of_c) {
        return false;
    }
    *length *= loop->length;
    return true;
}

static int32_t layout_of(const tw_gemm_call *call, int operand) {
    const tw_gemm_problem *p = &call->problem;
    const tw_strided *x = &call->operands[operand];
    const int64_t size = (int64_t)tw_dtype_size(p->dtype);
    const int64_t rows = operand == TW_GEMM_B ? p->k : p->m;
    const int64_t columns = operand == TW_GEMM_A ? p->k : p->n;
    const int64_t stride = call->items.loops[0].strides[operand];
    const int32_t native = TW_NATIVE | (columns < 2 || x->column == size ? TW_BY_ROWS : 0) |
                           (rows < 2 || x->row == size ? TW_BY_COLUMNS : 0) |
                           (stride == size ? TW_INTERLEAVED : 0);
    const int64_t nearest =
        tw_min(columns < 2 ? 0 : llabs(x->column), rows < 2 ? 0 : llabs(x->row));
    return (x->dtype == p->dtype ? native : 0) | (nearest > TW_CACHE_LINE / 4 ? TW_SCATTERED : 0) |
           (x->dtype == TW_BF16 ? TW_IN_BF16 : 0) | (p->items > 1 && !stride ? TW_BROADCAST : 0);
}

static tw_status make_call(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c,
                           tw_gemm_call *call) {
    const tw_tensor *const tensors[] = {a, b, c};
    tw_gemm_problem *p = &call->problem;
    p->dtype = TW_F32;
    for (int i = 0; i < TW_GEMM_OPERANDS; i++) {
        TW_TRY(tw_check_layout(tensors[i], names[i]));
        TW_TRY(tw_check_float(tensors[i]->dtype, names[i]));
        p->dtype = tensors[i]->dtype == TW_F64 ? TW_F64 : p->dtype;
    }
    const int cores[] = {1 + (a->rank > 1), 1 + (b->rank > 1), (a->rank > 1) + (b->rank > 1)};
    TW_TRY(check_shapes(a, b, c, cores));
    tw_strided *x = call->operands;
    for (int i = 0; i < TW_GEMM_OPERANDS; i++)
        x[i] = tw_strided_core(tensors[i], cores[i], i != TW_GEMM_B && a->rank == 1);
    p->m = a->rank > 1 ? a->shape[a->rank - 2] : 1;
    p->n = b->rank > 1 ? b->shape[b->rank - 1] : 1;
    p->k = a->shape[a->rank - 1];
    tw_clear_nest(&call->items);
    for (int back = 0; back < c->rank - cores[TW_GEMM_C]; back++) {
        tw_loop loop = {tw_batch_length(c, cores[TW_GEMM_C], back), {0}};
        for (int i = 0; i < TW_GEMM_OPERANDS; i++)
            loop.strides[i] = tw_batch_stride(tensors[i], cores[i], back);
        if (!fold(&loop, TW_GEMM_A, &p->m, &x[TW_GEMM_A].row, &x[TW_GEMM_C].row) &&
            !fold(&loop, TW_GEMM_B, &p->n, &x[TW_GEMM_B].column, &x[TW_GEMM_C].column))
            tw_add_loop(&call->items, loop);
    }
    p->items = p->m && p->n ? tw_count_groups(&call->items, 1) : 0;
    for (int i = 0; i < TW_GEMM_OPERANDS; i++)
        p->layouts[i] = layout_of(call, i);
    return TW_OK;
}

typedef struct {
    tw_plan plan;
    tw_gemm_problem problem;
} gemm_plan;

/* With the caller's plan, or with the planner's if that is NULL. */
static tw_status multiply(const tw_plan *plan, const tw_tensor *a, const tw_tensor *b,
                          const tw_tensor *c, double alpha, double beta,
                          const tw_run_options *run) {
    tw_gemm_call call;
    tw_schedule *cached = NULL;
    TW_TRY(make_call(a, b, c, &call));
    TW_TRY(tw_check_input(a, names[TW_GEMM_A]));
    TW_TRY(tw_check_input(b, names[TW_GEMM_B]));
    TW_TRY(tw_check_output(c, names[TW_GEMM_C]));
    TW_TRY(tw_check_apart(c, names[TW_GEMM_C], a, names[TW_GEMM_A]));
    TW_TRY(tw_check_apart(c, names[TW_GEMM_C], b, names[TW_GEMM_B]));
    if (!plan)
        TW_TRY(tw_schedule_gemm(&call.problem, NULL, &cached));
    else if (memcmp(&call.problem, &((const gemm_plan *)plan)->problem, sizeof call.problem) != 0)
        return TW_FAIL(TW_ERROR_VALUE, "the operands' shapes, types or strides are not the plan's");
    call.alpha = alpha;
    call.beta = beta;
    const tw_status status = tw_execute(plan ? plan->schedule : cached, &call, run);
    tw_release(cached);
    return status;
}

tw_status tw_gemm(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c, double alpha,
                  double beta, const tw_run_options *run) {
    return multiply(NULL, a, b, c, alpha, beta, run);
}

tw_status tw_run_gemm(const tw_plan *plan, const tw_tensor *a, const tw_tensor *b,
                      const tw_tensor *c, double alpha, double beta, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_gemm_operation));
    return multiply(plan, a, b, c, alpha, beta, run);
}

tw_status tw_plan_gemm(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c,
                       const tw_gemm_options *options, tw_plan **out) {
    tw_gemm_call call;
    tw_schedule *s;
    TW_REQUIRE(out);
    TW_TRY(make_call(a, b, c, &call));
    TW_TRY(tw_schedule_gemm(&call.problem, options, &s));
    gemm_plan *plan = tw_plan_create(sizeof *plan, s);
    if (plan) {
        plan->problem = call.problem;
        *out = &plan->plan;
    }
    tw_release(s);
    return plan ? TW_OK : TW_ERROR_MEMORY;
}
