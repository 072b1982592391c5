#include "ops/spmm/call.h"

#include "ops/norm/norm.h"
#include "tensor/tensor.h"

static tw_status check_exact_types(tw_int8_use int8, tw_dtype output) {
    if (!int8)
        return TW_FAIL(TW_ERROR_TYPE, "the dense operand holds uint8, which needs a sparse operand "
                                      "that is quantized along the product's outputs");
    if (output != TW_I32 && output != TW_I64)
        return TW_FAIL(TW_ERROR_TYPE,
                       "the output holds %s, but a product with uint8 is in int32 or int64",
                       tw_dtype_name(output));
    if (output == TW_I32 && int8 == TW_INT8_LONG)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "a row has more than %d entries, whose sum may not fit in int32: give an "
                       "output of int64",
                       TW_MOST_INT32_TERMS);
    return TW_OK;
}

static tw_status check_types(tw_int8_use int8, const tw_tensor *b, const tw_tensor *c) {
    TW_TRY(tw_check_layout(b, "b"));
    TW_TRY(tw_check_layout(c, "c"));
    if (b->dtype == TW_U8) {
        TW_TRY(check_exact_types(int8, c->dtype));
    } else {
        TW_TRY(tw_check_float(b->dtype, "the dense operand"));
        TW_TRY(tw_check_float(c->dtype, "the output"));
    }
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

/* Whether an axis goes on where the call's columns end. */
static bool continues_columns(const tw_spmm_call *call, const tw_tensor *x, int axis) {
    int64_t end;
    return !x || (tw_multiply(call->product.n, x->strides[call->column_axis], &end) &&
                  end == x->strides[axis]);
}

/* Takes an axis into the call's columns, if it continues them in every operand. */
static bool merge_axis(tw_spmm_call *call, int axis) {
    const tw_tensor *b = call->product.b;
    if (b->shape[axis] > 1 && call->product.n == 1) {
        call->column_axis = axis;
        call->product.b_column = b->strides[axis];
        call->c_column = call->c->strides[axis];
    } else if (b->shape[axis] > 1 && call->product.n > 1 &&
               !(continues_columns(call, b, axis) && continues_columns(call, call->c, axis) &&
                 continues_columns(call, call->residual, axis) &&
                 continues_columns(call, call->gate, axis))) {
        return false;
    }
    call->product.n *= b->shape[axis];
    return true;
}

static void merge_columns(tw_spmm_call *call) {
    tw_product_call *product = &call->product;
    const int rank = product->b->rank;
    product->n = product->batch = 1;
    product->batch_rank = rank > 1 ? rank - 2 : 0;
    product->b_column = (int64_t)tw_dtype_size(product->b->dtype);
    call->c_column = (int64_t)tw_dtype_size(call->c->dtype);
    call->column_axis = 0;
    if (rank > 1)
        merge_axis(call, call->row_axis == rank - 1 ? rank - 2 : rank - 1);
    while (product->batch_rank > 0 && !product->patches &&
           merge_axis(call, product->batch_rank - 1))
        product->batch_rank--;
    for (int axis = 0; axis < product->batch_rank; axis++)
        product->batch *= product->b->shape[axis];
}

tw_status tw_check_spmm_shapes(int64_t rows, int64_t columns, tw_side side, tw_int8_use int8,
                               const tw_tensor *b, const tw_tensor *c, tw_product_problem *problem,
                               tw_spmm_call *call) {
    if (side != TW_LEFT && side != TW_RIGHT)
        return TW_FAIL(TW_ERROR_VALUE, "side: %d is no tw_side", (int)side);
    TW_TRY(check_types(int8, b, c));
    const bool left = side == TW_LEFT, matrix = b->rank > 1;
    const int summed = b->rank - 1 - (matrix && left);
    TW_TRY(check_shapes(rows, columns, left, summed, b, c));
    const int64_t m = c->shape[summed], k = b->shape[summed];
    const int64_t in = (int64_t)tw_dtype_size(b->dtype), out = (int64_t)tw_dtype_size(c->dtype);

    *call = (tw_spmm_call){.product = {.b = b, .b_row = k > 1 ? b->strides[summed] : in},
                           .c = c,
                           .c_row = m > 1 ? c->strides[summed] : out,
                           .row_axis = summed};
    merge_columns(call);
    *problem = (tw_product_problem){
        .m = m,
        .k = k,
        .n = call->product.n,
        .batch = call->product.batch,
        .input = b->dtype,
        .output = c->dtype,
        .partials = b->dtype == TW_F64 || c->dtype == TW_F64 ? TW_F64 : TW_F32,
        .side = side,
        .int8 = b->dtype == TW_F64 || c->dtype == TW_F64 ? TW_NO_INT8 : int8,
        .b_order = tw_order_of(call->product.b_row, call->product.b_column, b->dtype),
        .c_order = tw_order_of(call->c_row, call->c_column, c->dtype)};
    return TW_OK;
}

/* A residual or a gate. */
static tw_status check_like_c(const tw_tensor *x, const char *name, const tw_tensor *c) {
    TW_TRY(tw_check_input(x, name));
    if (x->dtype != c->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "%s holds %s, but the product is in %s", name,
                       tw_dtype_name(x->dtype), tw_dtype_name(c->dtype));
    if (!tw_has_shape(x, c->rank, c->shape))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but the product has %s", name,
                       tw_show_shape(x->rank, x->shape).text,
                       tw_show_shape(c->rank, c->shape).text);
    return tw_check_apart(c, "the output", x, name);
}

static tw_epilogue_operand operand_of(const tw_tensor *x, const tw_spmm_call *call) {
    if (!x)
        return (tw_epilogue_operand){0};
    return (tw_epilogue_operand){x->data, x->strides[call->row_axis],
                                 x->strides[call->column_axis]};
}

/* The bias and the scale alternate as A's rows do. */
static void part_gates(tw_spmm_call *call) {
    tw_epilogue_args *own = &call->epilogue;
    const tw_epilogue_args odd = tw_epilogue_at(own, 1, 0);
    own->bias_stride *= 2;
    own->scale.row *= 2;
    call->of_gates = (tw_epilogue_args){own->alpha,
                                        0,
                                        -INFINITY,
                                        INFINITY,
                                        odd.bias,
                                        own->bias_stride,
                                        .scale = {odd.scale.data, own->scale.row, 0}};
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
    if ((unsigned)e.activation > TW_SILU)
        return TW_FAIL(TW_ERROR_VALUE, "activation: %d is no tw_activation", (int)e.activation);
    tw_epilogue_operand bias, scale;
    const int64_t rows = call->gated ? 2 * problem->m : problem->m;
    TW_TRY(tw_take_vector(e.bias, "bias", rows, c, &bias));
    TW_TRY(tw_take_vector(e.scale, "scale", rows, c, &scale));
    if (call->gated && e.gate)
        return TW_FAIL(TW_ERROR_VALUE, "a gated layer takes no gate besides its own");
    if ((call->residual = e.residual))
        TW_TRY(check_like_c(e.residual, "residual", c));
    if ((call->gate = e.gate))
        TW_TRY(check_like_c(e.gate, "gate", c));
    if (e.residual || e.gate || call->product.patches)
        merge_columns(call);
    if ((call->normalises = e.norm))
        TW_TRY(tw_take_norm(e.norm, problem->m, c, &call->norm));
    call->epilogue = (tw_epilogue_args){e.alpha,
                                        e.beta,
                                        e.min,
                                        e.max,
                                        bias.data,
                                        bias.row,
                                        scale,
                                        operand_of(e.residual, call),
                                        operand_of(e.gate, call),
                                        e.activation};
    if (call->gated && rows)
        part_gates(call);
    call->plain = e.alpha == 1 && e.beta == 0 && !e.bias && e.min == -INFINITY &&
                  e.max == INFINITY && !call->gated && !tw_needs_store_kernel(&call->epilogue);
    if (b->dtype == TW_U8 && (!call->plain || call->normalises))
        return TW_FAIL(TW_ERROR_VALUE, "a product with uint8 is exact, and takes no epilogue");
    return TW_OK;
}

tw_status tw_normalise_result(const tw_spmm_call *call, const tw_run_options *run) {
    if (!call->normalises)
        return TW_OK;
    tw_tensor c = *call->c;
    const int last = c.rank - 1;
    c.shape[call->row_axis] = c.shape[last];
    c.strides[call->row_axis] = c.strides[last];
    c.shape[last] = call->c->shape[call->row_axis];
    c.strides[last] = call->c->strides[call->row_axis];
    return tw_run_norm(&c, &c, &call->norm, run);
}
