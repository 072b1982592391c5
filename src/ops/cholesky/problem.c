#include "ops/cholesky/problem.h"

#include <string.h>

#include "tensor/tensor.h"

static const char *name_of(const tw_cholesky_args *args, int operand) {
    static const char *const names[] = {"a", "b", "mean", "the factor", NULL, "info", "logdet"};
    if (operand == TW_X)
        return args->result == TW_SOLUTION ? "the solution" : "the result";
    if (args->result >= TW_DISTANCES && operand < TW_MU)
        return operand == TW_A ? "the covariance" : "x";
    return operand == TW_A && !args->factors ? "l" : names[operand];
}

static bool is_rhs(int operand) {
    return operand == TW_B || operand == TW_MU || operand == TW_X;
}

/* An operand's axes after its batch. */
static int core_of(const tw_cholesky_args *args, int operand) {
    const tw_tensor *b = args->tensors[TW_B];
    if (!is_rhs(operand))
        return operand < TW_INFO ? 2 : 0;
    if (args->result >= TW_DISTANCES)
        return operand != TW_X;
    return b && b->rank == 1 ? 1 : 2;
}

static tw_status check_shape(const tw_cholesky_args *args, int operand, int rank,
                             const int64_t *shape) {
    const tw_tensor *x = args->tensors[operand];
    if (x && !tw_has_shape(x, rank, shape))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must have %s", name_of(args, operand),
                       tw_show_shape(x->rank, x->shape).text, tw_show_shape(rank, shape).text);
    return TW_OK;
}

static tw_status check_rhs(const tw_cholesky_args *args) {
    const tw_tensor *a = args->tensors[TW_A], *b = args->tensors[TW_B],
                    *mean = args->tensors[TW_MU];
    const int core = core_of(args, TW_B), kept = core_of(args, TW_X);
    const int batch = (int)tw_max(a->rank - 2, tw_max(b->rank, mean ? mean->rank : 0) - core);
    const char *form = !kept         ? "(..., N)"
                       : args->right ? "(N,) or (..., K, N)"
                                     : "(N,) or (..., N, K)";
    int64_t shape[TW_MAX_RANK];
    for (int back = 0; back < batch; back++)
        shape[batch - 1 - back] = tw_batch_length(a, 2, back);
    for (int i = TW_B; i <= TW_MU; i++) {
        const tw_tensor *x = args->tensors[i];
        if (x &&
            (!x->rank || x->shape[x->rank - (args->right ? 1 : core)] != a->shape[a->rank - 1] ||
             !tw_broadcast(x, core, batch, shape)))
            return TW_FAIL(
                TW_ERROR_VALUE,
                "%s has shape %s and %s %s, but %s must be %s, with leading axes that broadcast",
                name_of(args, TW_A), tw_show_shape(a->rank, a->shape).text, name_of(args, i),
                tw_show_shape(x->rank, x->shape).text, name_of(args, i), form);
    }
    memcpy(shape + batch, b->shape + b->rank - kept, (size_t)kept * sizeof *shape);
    return check_shape(args, TW_X, batch + kept, shape);
}

static tw_status check_operands(const tw_cholesky_args *args) {
    const tw_tensor *const *tensors = args->tensors, *a = tensors[TW_A];
    if (args->triangle != TW_LOWER && args->triangle != TW_UPPER)
        return TW_FAIL(TW_ERROR_VALUE, "triangle is %d: use TW_LOWER or TW_UPPER", args->triangle);
    if (!a || (args->result != TW_INVERSE && !tensors[TW_B] != !tensors[TW_X]))
        return TW_FAIL(TW_ERROR_VALUE, "%s is NULL",
                       name_of(args, !a              ? TW_A
                                     : tensors[TW_B] ? TW_X
                                                     : TW_B));
    for (int i = 0; i < TW_INDEX; i++) {
        if (!tensors[i])
            continue;
        TW_TRY(tw_check_layout(tensors[i], name_of(args, i)));
        if (i != TW_INFO)
            TW_TRY(tw_check_float(tensors[i]->dtype, name_of(args, i)));
        else if (tensors[i]->dtype != TW_I32 && tensors[i]->dtype != TW_I64)
            return TW_FAIL(TW_ERROR_TYPE, "info must be int32 or int64, not %s",
                           tw_dtype_name(tensors[i]->dtype));
    }
    if (a->rank < 2 || a->shape[a->rank - 1] != a->shape[a->rank - 2])
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s has shape %s, but must hold square matrices: (..., N, N)",
                       name_of(args, TW_A), tw_show_shape(a->rank, a->shape).text);
    if (a->shape[a->rank - 1] > TW_MAX_ORDER)
        return TW_FAIL(TW_ERROR_LIMIT, "%s has order %" PRId64 ", past the limit of %d",
                       name_of(args, TW_A), a->shape[a->rank - 1], TW_MAX_ORDER);
    for (int i = TW_FACTOR; i < TW_INDEX; i++)
        if (i != TW_X || args->result == TW_INVERSE)
            TW_TRY(check_shape(args, i, a->rank - 2 + core_of(args, i), a->shape));
    return tensors[TW_B] ? check_rhs(args) : TW_OK;
}

/* A given triangle that is repeated by a stride of 0 counts as broadcast. */
static void make_nests(const tw_cholesky_args *args, tw_cholesky_call *call) {
    const tw_tensor *a = args->tensors[TW_A], *x = args->tensors[TW_X], *widest = x ? x : a;
    const int core = x ? core_of(args, TW_X) : 2;
    tw_clear_nest(&call->items);
    tw_clear_nest(&call->rhs);
    tw_add_loop(
        &call->rhs,
        (tw_loop){!x         ? 0
                  : core < 2 ? 1
                             : x->shape[x->rank - 1 - args->right],
                  {[TW_B] = call->operands[TW_B].column, [TW_X] = call->operands[TW_X].column}});
    int64_t before = 1;
    for (int back = 0; back < widest->rank - core; before *= tw_batch_length(a, 2, back++)) {
        tw_loop loop = {tw_batch_length(widest, core, back), {0}};
        for (int i = 0; i < TW_INDEX; i++)
            loop.strides[i] = tw_batch_stride(args->tensors[i], core_of(args, i), back);
        const bool broadcast =
            tw_batch_length(a, 2, back) == 1 ||
            (!args->factors && !loop.strides[TW_A] && args->result != TW_INVERSE);
        loop.strides[TW_INDEX] = broadcast ? 0 : before;
        tw_add_loop(broadcast ? &call->rhs : &call->items, loop);
    }
}

tw_status tw_check_cholesky_shapes(const tw_cholesky_args *args, tw_cholesky_call *call) {
    TW_TRY(check_operands(args));
    const tw_tensor *a = args->tensors[TW_A];
    tw_dtype dtype = TW_F32;
    for (int i = 0; i < TW_INDEX; i++) {
        const bool transposed =
            is_rhs(i) ? args->right && core_of(args, i) == 2 : args->triangle == TW_UPPER;
        call->operands[i] = tw_strided_core(args->tensors[i], core_of(args, i), transposed);
        if (i < TW_INFO && call->operands[i].dtype == TW_F64)
            dtype = TW_F64;
    }
    make_nests(args, call);
    const int64_t order = a->shape[a->rank - 1];
    call->unit = args->unit;
    call->problem = (tw_cholesky_problem){
        .order = order,
        .items = tw_count_groups(&call->items, 1),
        .nrhs = order || args->result >= TW_DISTANCES ? tw_count_groups(&call->rhs, 1) : 0,
        .stored = a->dtype,
        .dtype = dtype,
        .factors = args->factors,
        .directions = args->directions,
        .result = args->result};
    return TW_OK;
}

static bool is_same_view(const tw_tensor *a, const tw_tensor *b) {
    bool same = a->data == b->data && a->dtype == b->dtype && tw_has_shape(a, b->rank, b->shape);
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return same;
}

tw_status tw_check_cholesky_memory(const tw_cholesky_args *args) {
    const tw_tensor *const *tensors = args->tensors;
    for (int i = 0; i < TW_INDEX; i++) {
        if (!tensors[i])
            continue;
        TW_TRY((i < TW_FACTOR ? tw_check_input : tw_check_output)(tensors[i], name_of(args, i)));
        for (int other = 0; i >= TW_FACTOR && other < i; other++) {
            const bool may_replace = i == TW_FACTOR ? other == TW_A : i == TW_X && other == TW_B;
            if (tensors[other] && !(may_replace && is_same_view(tensors[i], tensors[other])))
                TW_TRY(tw_check_apart(tensors[i], name_of(args, i), tensors[other],
                                      name_of(args, other)));
        }
    }
    return TW_OK;
}
