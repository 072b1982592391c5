#include "ops/spmm/call.h"

#include "format/tensor.h"

static tw_status check_types(const tw_tensor *b, const tw_tensor *c) {
    TW_TRY(tw_check_layout(b, "b"));
    TW_TRY(tw_check_layout(c, "c"));
    TW_TRY(tw_check_float(b->dtype, "the dense operand"));
    TW_TRY(tw_check_float(c->dtype, "the output"));
    if (b->rank == 0)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand has shape (), and is no vector or matrix");
    return TW_OK;
}

static tw_status check_shapes(int64_t rows, int64_t columns, bool left, int summed,
                              const tw_tensor *b, const tw_tensor *c) {
    if (b->shape[summed] != (left ? columns : rows)) {
        tw_shape_text sparse = tw_show_shape(2, (int64_t[]){rows, columns});
        tw_shape_text dense = tw_show_shape(b->rank, b->shape);
        return TW_FAIL(TW_ERROR_VALUE,
                       "cannot multiply shape %s by shape %s: the inner lengths differ",
                       left ? sparse.text : dense.text, left ? dense.text : sparse.text);
    }
    int64_t shape[TW_MAX_RANK];
    bool fits = c->rank == b->rank;
    for (int axis = 0; axis < b->rank; axis++) {
        shape[axis] = axis != summed ? b->shape[axis] : left ? rows : columns;
        fits = fits && c->shape[axis] == shape[axis];
    }
    if (!fits)
        return TW_FAIL(TW_ERROR_VALUE, "the output has shape %s, but the product has %s",
                       tw_show_shape(c->rank, c->shape).text, tw_show_shape(b->rank, shape).text);
    return TW_OK;
}

/* Takes an axis into the call's columns, if it goes on where they end. */
static bool merge_axis(tw_spmm_call *call, int axis) {
    const int64_t length = call->product.b->shape[axis];
    const int64_t b_stride = call->product.b->strides[axis], c_stride = call->c->strides[axis];
    int64_t b_end, c_end;
    if (length > 1 && call->product.n == 1) {
        call->product.b_column = b_stride;
        call->c_column = c_stride;
    } else if (length > 1 &&
               !(tw_multiply(call->product.n, call->product.b_column, &b_end) &&
                 b_end == b_stride && tw_multiply(call->product.n, call->c_column, &c_end) &&
                 c_end == c_stride)) {
        return false;
    }
    call->product.n *= length;
    return true;
}

tw_status tw_check_spmm_shapes(int64_t rows, int64_t columns, tw_side side, const tw_tensor *b,
                               const tw_tensor *c, tw_product_problem *problem,
                               tw_spmm_call *call) {
    if (side != TW_LEFT && side != TW_RIGHT)
        return TW_FAIL(TW_ERROR_VALUE, "side: %d is no tw_side", (int)side);
    TW_TRY(check_types(b, c));
    const bool left = side == TW_LEFT, matrix = b->rank > 1;
    const int summed = b->rank - 1 - (matrix && left);
    TW_TRY(check_shapes(rows, columns, left, summed, b, c));
    const int64_t m = c->shape[summed], k = b->shape[summed];
    const int64_t in = (int64_t)tw_dtype_size(b->dtype), out = (int64_t)tw_dtype_size(c->dtype);

    *call = (tw_spmm_call){.product = {.n = 1,
                                       .batch = 1,
                                       .b = b,
                                       .batch_rank = matrix ? b->rank - 2 : 0,
                                       .b_row = k > 1 ? b->strides[summed] : in,
                                       .b_column = in},
                           .c = c,
                           .c_row = m > 1 ? c->strides[summed] : out,
                           .c_column = out};
    if (matrix)
        merge_axis(call, left ? summed + 1 : summed - 1);
    while (call->product.batch_rank > 0 && merge_axis(call, call->product.batch_rank - 1))
        call->product.batch_rank--;
    for (int axis = 0; axis < call->product.batch_rank; axis++)
        call->product.batch *= b->shape[axis];
    *problem = (tw_product_problem){
        .m = m,
        .k = k,
        .n = call->product.n,
        .batch = call->product.batch,
        .input = b->dtype,
        .output = c->dtype,
        .partials = b->dtype == TW_F64 || c->dtype == TW_F64 ? TW_F64 : TW_F32,
        .side = side,
        .b_order = tw_order_of(call->product.b_row, call->product.b_column, b->dtype),
        .c_order = tw_order_of(call->c_row, call->c_column, c->dtype)};
    return TW_OK;
}

static tw_status check_bias(const tw_product_problem *problem, const tw_tensor *bias,
                            const tw_tensor *c) {
    TW_TRY(tw_check_input(bias, "bias"));
    if (bias->dtype != problem->output)
        return TW_FAIL(TW_ERROR_TYPE, "bias holds %s, but the product is in %s",
                       tw_dtype_name(bias->dtype), tw_dtype_name(problem->output));
    if (bias->rank != 1 || bias->shape[0] != problem->m)
        return TW_FAIL(TW_ERROR_VALUE,
                       "bias has shape %s, but the sparse operand gives %" PRId64 " outputs",
                       tw_show_shape(bias->rank, bias->shape).text, problem->m);
    return tw_check_apart(c, "the output", bias, "bias");
}

tw_status tw_bind_spmm(const tw_product_problem *problem, const tw_epilogue *epilogue,
                       tw_spmm_call *call) {
    const tw_tensor *b = call->product.b, *c = call->c;
    TW_TRY(tw_check_input(b, "the dense operand"));
    TW_TRY(tw_check_output(c, "the output"));
    TW_TRY(tw_check_apart(c, "the output", b, "the dense operand"));
    tw_epilogue e = TW_EPILOGUE_INIT;
    TW_TRY(tw_take_options(&e, epilogue, "epilogue"));
    if (!(e.min <= e.max))
        return TW_FAIL(TW_ERROR_VALUE, "cannot clamp to [%g, %g]: it holds no number", e.min,
                       e.max);
    call->epilogue = (tw_epilogue_args){e.alpha, e.beta, e.min, e.max, NULL, 0};
    if (e.bias) {
        TW_TRY(check_bias(problem, e.bias, c));
        call->epilogue.bias = e.bias->data;
        call->epilogue.bias_stride = problem->m > 1 ? e.bias->strides[0] : 0;
    }
    call->plain = e.alpha == 1 && e.beta == 0 && !e.bias && e.min == -INFINITY && e.max == INFINITY;
    return TW_OK;
}
