/* The public calls for SpMM: check the operands, get a plan, and run it. */
#include "format/arrays.h"
#include "ops/spmm/effort.h"
#include "ops/spmm/task.h"
#include "ops/spmm/unpacked.h"
#include "sparse/product/planner.h"
#include "tensor/tensor.h"

typedef struct {
    tw_plan plan;
    int64_t free_length; /* of the planned operand's matrices */
} matmul_plan;

tw_status tw_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                    const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_REQUIRE(a);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(tw_sparse_rows(a), tw_sparse_columns(a), side,
                                tw_int8_use_of(a, side), b, c, &problem, &call));
    problem.bf16 = tw_sparse_dtype(a) == TW_BF16 && b->dtype == TW_BF16;
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    return problem.m && problem.n && problem.batch ? tw_multiply_as_earned(a, &problem, &call, run)
                                                   : TW_OK;
}

static tw_status check_apart(const tw_tensor *c, void *array, tw_dtype type, int64_t length) {
    tw_tensor view; /* an initializer would clear a kilobyte of shape and strides */
    view.data = array;
    view.dtype = type;
    view.rank = 1;
    view.shape[0] = length;
    view.strides[0] = (int64_t)tw_dtype_size(type);
    TW_TRY(tw_check_layout(&view, "an array of the sparse operand"));
    return tw_check_apart(c, "the output", &view, "the sparse operand");
}

static tw_status multiply_copy(const tw_sparse_arrays *a, tw_side side, const tw_tensor *b,
                               const tw_tensor *c, const tw_epilogue *epilogue,
                               const tw_run_options *run) {
    tw_sparse *copy;
    TW_TRY(tw_sparse_from_arrays(a, NULL, &copy));
    const tw_status status = tw_matmul(copy, side, b, c, epilogue, run);
    tw_sparse_free(copy);
    return status;
}

/* On the right, the problem's A is the transpose: CSR for CSC, and the reverse. */
static tw_unpacked borrow(const tw_sparse_arrays *a, tw_side side) {
    const bool left = side == TW_LEFT, swaps = a->format == TW_COO && left;
    return (tw_unpacked){a->format == TW_COO             ? TW_COO
                         : (a->format == TW_CSR) == left ? TW_CSR
                                                         : TW_CSC,
                         a->count,
                         swaps ? a->inner : a->outer,
                         swaps ? a->outer : a->inner,
                         a->values,
                         a->index_type,
                         a->index_type,
                         a->value_type,
                         a,
                         .any_order = true};
}

tw_status tw_matmul_arrays(const tw_sparse_arrays *a, tw_side side, const tw_tensor *b,
                           const tw_tensor *c, const tw_epilogue *epilogue,
                           const tw_run_options *run) {
    tw_grid grid;
    TW_TRY(tw_check_arrays(a, &grid));
    if (a->format == TW_BSR)
        return multiply_copy(a, side, b, c, epilogue, run);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(a->rows, a->columns, side, TW_NO_INT8, b, c, &problem, &call));
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    TW_TRY(
        check_apart(c, a->outer, a->index_type, a->format == TW_COO ? a->count : grid.lines + 1));
    TW_TRY(check_apart(c, a->inner, a->index_type, a->count));
    TW_TRY(check_apart(c, a->values, a->value_type, a->count));
    if (!problem.m || !problem.n || !problem.batch)
        return tw_check_indices(a, &grid);
    const tw_unpacked arrays = borrow(a, side);
    tw_schedule *s;
    TW_TRY(tw_schedule_unpacked(&arrays, &problem, &call, &s));
    const tw_status status = tw_run_unpacked(s, &arrays, &call, run);
    tw_release(s);
    return status;
}

tw_status tw_sparse_expect_any_width(const tw_sparse *a) {
    TW_REQUIRE(a);
    a->csr->widths_vary = true;
    return TW_OK;
}

tw_status tw_plan_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                         const tw_matmul_options *options, tw_plan **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(tw_sparse_rows(a), tw_sparse_columns(a), side,
                                tw_int8_use_of(a, side), b, c, &problem, &call));
    problem.bf16 = tw_sparse_dtype(a) == TW_BF16 && b->dtype == TW_BF16;
    tw_pattern *pattern = tw_pattern_for(a, side);
    if (!pattern)
        return tw_null_status();
    tw_schedule *s;
    tw_plan *plan;
    TW_TRY(
        tw_schedule_as_asked(&tw_spmm_product, pattern, &problem, options, side == TW_RIGHT, &s));
    const tw_status status = tw_pack_plan(a, side, s, sizeof(matmul_plan), 0, &plan);
    tw_release(s);
    TW_TRY(status);
    ((matmul_plan *)plan)->free_length = tw_free_length(b, side);
    *out = plan;
    return TW_OK;
}

tw_status tw_run_matmul(const tw_plan *plan, const tw_tensor *b, const tw_tensor *c,
                        const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_spmm_product.operation));
    if (plan->is_layer)
        return TW_FAIL(TW_ERROR_VALUE, "the plan is from tw_plan_layer: use tw_run_layer");
    const tw_product_problem *planned = &tw_as_product(plan->schedule)->key.problem;
    const int64_t free_length = ((const matmul_plan *)plan)->free_length;
    const bool left = planned->side == TW_LEFT;
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(left ? planned->m : planned->k, left ? planned->k : planned->m,
                                planned->side, planned->int8, b, c, &problem, &call));
    if (problem.input != planned->input || problem.output != planned->output)
        return TW_FAIL(TW_ERROR_TYPE,
                       "the dense operands hold %s and %s, but the plan is for %s and %s",
                       tw_dtype_name(problem.input), tw_dtype_name(problem.output),
                       tw_dtype_name(planned->input), tw_dtype_name(planned->output));
    if (tw_free_length(b, planned->side) != free_length)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand has shape %s, but the plan is for n = %" PRId64,
                       tw_show_shape(b->rank, b->shape).text, free_length);
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    return tw_run_spmm(plan, &call, run);
}
