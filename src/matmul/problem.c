#include "matmul/problem.h"

#include "format/tensor.h"

static tw_order order_of(int64_t row, int64_t column, int64_t element) {
    return column == element ? TW_BY_ROWS : row == element ? TW_BY_COLUMNS : TW_SCATTERED;
}

static tw_status check_types(const tw_tensor *b, const tw_tensor *c) {
    TW_TRY(tw_check_layout(b, "b"));
    TW_TRY(tw_check_layout(c, "c"));
    TW_TRY(tw_check_real(b->dtype, "the dense operand"));
    if (c->dtype != b->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "the output holds %s, but the product is in %s",
                       tw_dtype_name(c->dtype), tw_dtype_name(b->dtype));
    if (b->rank != 1 && b->rank != 2)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand must be a matrix or a vector, not of shape %s",
                       tw_show_shape(b->rank, b->shape).text);
    return TW_OK;
}

tw_status tw_pose_matmul(int64_t rows, int64_t columns, tw_side side, const tw_tensor *b,
                         const tw_tensor *c, tw_matmul_problem *problem, tw_matmul_call *call) {
    if (side != TW_LEFT && side != TW_RIGHT)
        return TW_FAIL(TW_ERROR_VALUE, "side: %d is no tw_side", (int)side);
    TW_TRY(check_types(b, c));
    const bool left = side == TW_LEFT, matrix = b->rank == 2;
    const int summed = matrix && !left, kept = !summed;
    const int64_t m = left ? rows : columns, k = left ? columns : rows;
    const int64_t n = matrix ? b->shape[kept] : 1, element = (int64_t)tw_dtype_size(b->dtype);
    if (b->shape[summed] != k) {
        tw_shape_text sparse = tw_show_shape(2, (int64_t[]){rows, columns});
        tw_shape_text dense = tw_show_shape(b->rank, b->shape);
        return TW_FAIL(TW_ERROR_VALUE,
                       "cannot multiply shape %s by shape %s: the inner lengths differ",
                       left ? sparse.text : dense.text, left ? dense.text : sparse.text);
    }
    int64_t shape[2];
    shape[summed] = m;
    shape[kept] = n;
    if (c->rank != b->rank || c->shape[summed] != m || (matrix && c->shape[kept] != n))
        return TW_FAIL(TW_ERROR_VALUE, "the output has shape %s, but the product has %s",
                       tw_show_shape(c->rank, c->shape).text, tw_show_shape(b->rank, shape).text);

    *call = (tw_matmul_call){.n = n,
                             .b = b->data,
                             .c = c->data,
                             .b_row = k > 1 ? b->strides[summed] : element,
                             .c_row = m > 1 ? c->strides[summed] : element,
                             .b_column = n > 1 ? b->strides[kept] : element,
                             .c_column = n > 1 ? c->strides[kept] : element};
    *problem = (tw_matmul_problem){m,
                                   k,
                                   n,
                                   b->dtype,
                                   side,
                                   order_of(call->b_row, call->b_column, element),
                                   order_of(call->c_row, call->c_column, element)};
    return TW_OK;
}

static tw_status check_bias(const tw_matmul_problem *problem, const tw_tensor *bias,
                            const tw_tensor *c) {
    TW_TRY(tw_check_input(bias, "bias"));
    if (bias->dtype != problem->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "bias holds %s, but the product is in %s",
                       tw_dtype_name(bias->dtype), tw_dtype_name(problem->dtype));
    if (bias->rank != 1 || bias->shape[0] != problem->m)
        return TW_FAIL(TW_ERROR_VALUE,
                       "bias has shape %s, but the sparse operand gives %" PRId64 " outputs",
                       tw_show_shape(bias->rank, bias->shape).text, problem->m);
    return tw_check_apart(c, "the output", bias, "bias");
}

tw_status tw_bind_matmul(const tw_matmul_problem *problem, const tw_tensor *b, const tw_tensor *c,
                         const tw_epilogue *epilogue, tw_matmul_call *call) {
    TW_TRY(tw_check_input(b, "the dense operand"));
    TW_TRY(tw_check_output(c, "the output"));
    TW_TRY(tw_check_apart(c, "the output", b, "the dense operand"));
    tw_epilogue e = TW_EPILOGUE_INIT;
    TW_TRY(tw_take_options(&e, epilogue, "epilogue"));
    if (!(e.min <= e.max))
        return TW_FAIL(TW_ERROR_VALUE, "cannot clamp to [%g, %g]: it holds no number", e.min,
                       e.max);
    call->finish = (tw_finish){e.alpha, e.beta, e.min, e.max, NULL, 0};
    if (e.bias) {
        TW_TRY(check_bias(problem, e.bias, c));
        call->finish.bias = e.bias->data;
        call->finish.bias_stride = problem->m > 1 ? e.bias->strides[0] : 0;
    }
    call->plain = e.alpha == 1 && e.beta == 0 && !e.bias && e.min == -INFINITY && e.max == INFINITY;
    return TW_OK;
}
