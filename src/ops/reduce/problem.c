#include "ops/reduce/problem.h"

#include <stdlib.h>

#include "tensor/element.h"
#include "tensor/tensor.h"

const char *tw_reduce_op_name(tw_reduce_op op) {
    static const char *const names[] = {NULL,  "sum", "sum_squares", "mean", "prod",
                                        "min", "max", "logsumexp",   "all",  "any"};
    return (unsigned)op <= TW_ANY ? names[op] : NULL;
}

tw_status tw_check_reduce_op(tw_reduce_op op) {
    return tw_reduce_op_name(op) ? TW_OK
                                 : TW_FAIL(TW_ERROR_VALUE, "op: %d is no tw_reduce_op", (int)op);
}

tw_dtype tw_reduce_dtype(tw_reduce_op op, tw_dtype input) {
    if (op == TW_ALL || op == TW_ANY)
        return TW_BOOL;
    if (!tw_is_integer(input) || op == TW_MIN || op == TW_MAX)
        return input;
    return op == TW_MEAN || op == TW_LOGSUMEXP ? TW_F64 : input == TW_U64 ? TW_U64 : TW_I64;
}

tw_reduce_op tw_local_op(const tw_reduce_problem *problem) {
    if (problem->working == TW_BOOL)
        return problem->op == TW_MIN || problem->op == TW_ALL ? TW_ALL : TW_ANY;
    return problem->op == TW_MEAN ? TW_SUM : problem->op;
}

tw_reduce_op tw_combine_op(const tw_reduce_problem *problem) {
    return problem->op == TW_SUM_SQUARES ? TW_SUM : tw_local_op(problem);
}

int tw_contiguous_axis(const tw_reduce_problem *problem) {
    for (int axis = 0; axis < problem->rank; axis++)
        if (llabs(problem->axis[axis].stride) == (int64_t)tw_dtype_size(problem->input))
            return axis;
    return -1;
}

int tw_out_axis(const tw_reduce_problem *problem, int axis) {
    if (problem->out_rank == problem->rank)
        return axis;
    return tw_is_reduced(problem, axis)
               ? -1
               : axis - __builtin_popcountll(problem->axes & ((1ULL << axis) - 1));
}

tw_status tw_reduction_at(const tw_reduction *reductions, int64_t i, tw_reduction *reduction) {
    TW_REQUIRE(reductions);
    *reduction = (tw_reduction)TW_REDUCTION_INIT;
    return tw_take_options(reduction, (const char *)reductions + (size_t)i * reductions->size,
                           "reductions");
}

static tw_status choose_types(tw_dtype asked, tw_reduce_problem *p) {
    const tw_dtype natural = tw_reduce_dtype(p->op, p->input);
    const char *op = tw_reduce_op_name(p->op), *input = tw_dtype_name(p->input);
    if ((tw_is_integer(p->output) && !tw_is_integer(natural)) ||
        (p->output == TW_BOOL && natural != TW_BOOL))
        return TW_FAIL(TW_ERROR_TYPE, "the %s of %s does not fit an output of %s", op, input,
                       tw_dtype_name(p->output));
    const bool wide = p->input == TW_F64 || p->output == TW_F64 || tw_is_integer(p->input);
    const tw_dtype widest = p->input == TW_U64 ? TW_U64 : TW_I64;
    const tw_dtype usual = natural == TW_BOOL         ? TW_BOOL
                           : tw_is_integer(p->output) ? natural
                           : wide                     ? TW_F64
                                                      : TW_F32;
    const bool halved = tw_is_float(asked) && !tw_is_real(asked);
    const bool fits =
        !asked || asked == usual ||
        (tw_is_float(asked) ? tw_is_real(usual) && !(halved && p->op == TW_LOGSUMEXP)
                            : asked == widest && usual != TW_BOOL && tw_is_integer(natural));
    if (!fits)
        return TW_FAIL(TW_ERROR_TYPE, "the %s of %s into %s cannot have partials of %s", op, input,
                       tw_dtype_name(p->output), tw_dtype_name(asked));
    p->partials = asked ? asked : usual;
    p->working = halved ? TW_F32 : p->partials;
    return TW_OK;
}

static tw_status check_scale(double scale, tw_reduce_problem *p) {
    const bool unbounded = p->terms == 0 && (p->op == TW_MIN || p->op == TW_MAX);
    p->scale = !isnan(scale) && !unbounded ? scale : p->op != TW_LOGSUMEXP;
    if (p->scale != 1 && p->output == TW_BOOL)
        return TW_FAIL(TW_ERROR_VALUE, "a result of bools takes no scale");
    if (tw_is_integer(p->output) && !(p->scale == floor(p->scale) && fabs(p->scale) <= 0x1p53))
        return TW_FAIL(
            TW_ERROR_VALUE,
            "scale is %g, but a result of %s needs a whole one up to 2^53: ask for floats", scale,
            tw_dtype_name(p->output));
    return TW_OK;
}

static tw_status check_axes(const tw_tensor *x, const tw_tensor *out, tw_reduce_problem *p) {
    if (x->rank < TW_MAX_RANK && p->axes >> x->rank)
        return TW_FAIL(TW_ERROR_VALUE, "axis %d is out of range for a tensor of rank %d",
                       63 - __builtin_clzll(p->axes), x->rank);
    int64_t shape[TW_MAX_RANK];
    int rank = 0;
    bool fits = out->rank == x->rank || out->rank == x->rank - __builtin_popcountll(p->axes);
    p->terms = p->outputs = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        const bool reduced = tw_is_reduced(p, axis);
        const int64_t length = x->shape[axis];
        const int place = tw_out_axis(p, axis);
        if (place >= 0)
            shape[rank++] = reduced ? 1 : length;
        fits = fits && (place < 0 || out->shape[place] == shape[place]);
        *(reduced ? &p->terms : &p->outputs) *= length;
        p->axis[axis].length = length;
        p->axis[axis].stride = length > 1 ? x->strides[axis] : 0;
        p->axis[axis].out_stride = fits && !reduced && length > 1 ? out->strides[place] : 0;
    }
    if (!fits)
        return TW_FAIL(TW_ERROR_VALUE, "the output has shape %s, but the reduction gives %s",
                       tw_show_shape(out->rank, out->shape).text, tw_show_shape(rank, shape).text);
    return TW_OK;
}

tw_status tw_check_reduction(const tw_reduction *r, tw_reduce_problem *p) {
    TW_TRY(tw_check_reduce_op(r->op));
    TW_TRY(tw_check_layout(r->x, "x"));
    TW_TRY(tw_check_layout(r->out, "the output"));
    p->op = r->op;
    p->input = r->x->dtype;
    p->output = r->out->dtype;
    p->update = r->update != 0;
    p->rank = r->x->rank;
    p->out_rank = r->out->rank;
    p->axes = r->axes;
    TW_TRY(check_axes(r->x, r->out, p));
    TW_TRY(choose_types(r->partials, p));
    return check_scale(r->scale, p);
}

tw_status tw_check_same_layout(const tw_reduce_problem *problem, const tw_tensor *x,
                               const tw_tensor *out) {
    tw_reduce_problem given;
    TW_TRY(tw_check_reduction(
        &(tw_reduction){.op = problem->op, .axes = problem->axes, .x = x, .out = out, .scale = NAN},
        &given));
    if (given.input != problem->input || given.output != problem->output)
        return TW_FAIL(TW_ERROR_TYPE, "the plan reduces %s into %s, not %s into %s",
                       tw_dtype_name(problem->input), tw_dtype_name(problem->output),
                       tw_dtype_name(given.input), tw_dtype_name(given.output));
    if (given.rank != problem->rank ||
        memcmp(given.axis, problem->axis, (size_t)given.rank * sizeof given.axis[0]) != 0)
        return TW_FAIL(
            TW_ERROR_VALUE,
            "x of shape %s, or its output, has another shape or other strides than were planned",
            tw_show_shape(x->rank, x->shape).text);
    return TW_OK;
}
