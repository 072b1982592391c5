#include "ops/cholesky/problem.h"

#include <string.h>

#include "format/tensor.h"

static tw_status check_shape(const tw_tensor *tensor, const char *name, int rank,
                             const int64_t *shape) {
    TW_TRY(tw_check_layout(tensor, name));
    if (!tw_has_shape(tensor, rank, shape))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must have %s", name,
                       tw_show_shape(tensor->rank, tensor->shape).text,
                       tw_show_shape(rank, shape).text);
    return TW_OK;
}

static tw_status check_squares(const tw_tensor *a, const char *name) {
    TW_TRY(tw_check_layout(a, name));
    TW_TRY(tw_check_float(a->dtype, name));
    if (a->rank < 2 || a->shape[a->rank - 1] != a->shape[a->rank - 2])
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s has shape %s, but must hold square matrices: (..., N, N)", name,
                       tw_show_shape(a->rank, a->shape).text);
    if (a->shape[a->rank - 1] > TW_MAX_ORDER)
        return TW_FAIL(TW_ERROR_LIMIT, "%s has order %" PRId64 ", past the limit of %d", name,
                       a->shape[a->rank - 1], TW_MAX_ORDER);
    return TW_OK;
}

static tw_status check_one_each(const tw_tensor *each, const char *name, const tw_tensor *a) {
    return each ? check_shape(each, name, a->rank - 2, a->shape) : TW_OK;
}

/* Axis `back` of a tensor's batch, counted from the last, as broadcasting sees it. */
static int64_t length_of(const tw_tensor *tensor, int own_axes, int back) {
    return tensor && back < tensor->rank - own_axes
               ? tensor->shape[tensor->rank - own_axes - 1 - back]
               : 1;
}

static int64_t stride_of(const tw_tensor *tensor, int own_axes, int back) {
    return length_of(tensor, own_axes, back) > 1
               ? tensor->strides[tensor->rank - own_axes - 1 - back]
               : 0;
}

/* The axes that one matrix of right-hand sides takes. */
static int axes_of_sides(const tw_factoring *f) {
    return f->b && f->b->rank == 1 ? 1 : 2;
}

static tw_status check_sides(const tw_factoring *f, const char *name, bool on_right) {
    const tw_tensor *a = f->a, *b = f->b;
    if (!b)
        return TW_FAIL(TW_ERROR_VALUE, "the solution is asked for, but b is NULL");
    TW_TRY(tw_check_layout(b, "b"));
    TW_TRY(tw_check_float(b->dtype, "b"));
    const int own = axes_of_sides(f), batch = (int)tw_max(a->rank - 2, b->rank - own);
    bool fits = b->rank > 0 && b->shape[b->rank - (on_right ? 1 : own)] == a->shape[a->rank - 1];
    int64_t shape[TW_MAX_RANK];
    for (int back = 0; fits && back < batch; back++) {
        const int64_t of_a = length_of(a, 2, back), of_b = length_of(b, own, back);
        fits = of_a == of_b || of_a == 1 || of_b == 1;
        shape[batch - 1 - back] = of_a == 1 ? of_b : of_a;
    }
    if (!fits)
        return TW_FAIL(TW_ERROR_VALUE,
                       "%s has shape %s and b %s, but b must be (N,) or %s, with leading axes that "
                       "broadcast",
                       name, tw_show_shape(a->rank, a->shape).text,
                       tw_show_shape(b->rank, b->shape).text,
                       on_right ? "(..., K, N)" : "(..., N, K)");
    memcpy(shape + batch, b->shape + b->rank - own, (size_t)own * sizeof *shape);
    TW_TRY(check_shape(f->x, "the solution", batch + own, shape));
    return tw_check_float(f->x->dtype, "the solution");
}

static tw_status check_operands(const tw_factoring *f, const char *name, bool on_right) {
    if (f->triangle != TW_LOWER && f->triangle != TW_UPPER)
        return TW_FAIL(TW_ERROR_VALUE, "triangle is %d: use TW_LOWER or TW_UPPER", f->triangle);
    TW_TRY(check_squares(f->a, name));
    if (f->factor) {
        TW_TRY(check_shape(f->factor, "the factor", f->a->rank, f->a->shape));
        TW_TRY(tw_check_float(f->factor->dtype, "the factor"));
    }
    TW_TRY(check_one_each(f->info, "info", f->a));
    if (f->info && f->info->dtype != TW_I32 && f->info->dtype != TW_I64)
        return TW_FAIL(TW_ERROR_TYPE, "info must be int32 or int64, not %s",
                       tw_dtype_name(f->info->dtype));
    TW_TRY(check_one_each(f->logdet, "logdet", f->a));
    if (f->logdet)
        TW_TRY(tw_check_float(f->logdet->dtype, "logdet"));
    return f->b || f->x ? check_sides(f, name, on_right) : TW_OK;
}

static tw_operand operand_of(const tw_tensor *tensor, int own_axes, bool turned) {
    if (!tensor)
        return (tw_operand){0};
    const int64_t *strides = tensor->strides + tensor->rank - own_axes;
    return (tw_operand){tensor->data, tensor->dtype,
                        own_axes == 2 ? strides[turned]
                        : own_axes    ? strides[0]
                                      : 0,
                        own_axes == 2 ? strides[!turned] : 0};
}

/* A triangle that is repeated by a stride of 0 is shared, as one that is broadcast is. */
static void lay_out_walks(const tw_factoring *f, const tw_tensor *const *tensors, const int *own,
                          bool on_right, tw_cholesky_call *call) {
    tw_axis columns = {0};
    if (f->b)
        columns.length = own[TW_B] == 1 ? 1 : f->b->shape[f->b->rank - 1 - on_right];
    columns.strides[TW_B] = call->operands[TW_B].column;
    columns.strides[TW_X] = call->operands[TW_X].column;
    tw_begin_walk(&call->items);
    tw_begin_walk(&call->sides);
    tw_add_axis(&call->sides, &columns);
    const int batch = f->x ? f->x->rank - own[TW_X] : f->a->rank - 2;
    for (int64_t back = 0, before = 1; back < batch; before *= length_of(f->a, 2, (int)back++)) {
        tw_axis axis = {
            f->x ? length_of(f->x, own[TW_X], (int)back) : length_of(f->a, 2, (int)back), {0}};
        for (int i = 0; i < TW_INDEX; i++)
            axis.strides[i] = stride_of(tensors[i], own[i], (int)back);
        const bool shared =
            length_of(f->a, 2, (int)back) == 1 || (!call->problem.factors && !axis.strides[TW_A]);
        axis.strides[TW_INDEX] = shared ? 0 : before;
        tw_add_axis(shared ? &call->sides : &call->items, &axis);
    }
    tw_end_walk(&call->items);
    tw_end_walk(&call->sides);
}

tw_status tw_pose_cholesky(const tw_factoring *f, const tw_solving *solving,
                           tw_cholesky_call *call) {
    const bool on_right = solving && solving->side == TW_RIGHT;
    TW_TRY(check_operands(f, solving ? "l" : "a", on_right));
    const tw_tensor *const tensors[] = {f->a, f->factor, f->info, f->logdet, f->b, f->x};
    const int own[] = {2, 2, 0, 0, axes_of_sides(f), axes_of_sides(f)};
    tw_cholesky_problem *p = &call->problem;
    *p = (tw_cholesky_problem){.order = f->a->shape[f->a->rank - 1],
                               .stored = f->a->dtype,
                               .dtype = TW_F32,
                               .factors = !solving,
                               .directions =
                                   solving ? solving->directions : TW_FORWARD | TW_BACKWARD};
    for (int i = 0; i < TW_INDEX; i++) {
        call->operands[i] =
            operand_of(tensors[i], own[i], i < TW_B ? f->triangle == TW_UPPER : on_right);
        if (own[i] && call->operands[i].dtype == TW_F64)
            p->dtype = TW_F64;
    }
    call->unit = solving && solving->unit;
    lay_out_walks(f, tensors, own, on_right, call);
    p->items = tw_groups_in(&call->items, 1);
    p->sides = p->order ? tw_groups_in(&call->sides, 1) : 0;
    return TW_OK;
}

static bool is_same_view(const tw_tensor *a, const tw_tensor *b) {
    bool same = a->data == b->data && a->dtype == b->dtype && tw_has_shape(a, b->rank, b->shape);
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return same;
}

tw_status tw_bind_cholesky(const tw_factoring *f, const char *name) {
    enum { INPUTS = 2 };
    const tw_tensor *const tensors[] = {f->a, f->b, f->factor, f->x, f->info, f->logdet};
    const char *const names[] = {name, "b", "the factor", "the solution", "info", "logdet"};
    for (int i = 0; i < TW_COUNT_OF(tensors); i++) {
        if (!tensors[i])
            continue;
        TW_TRY((i < INPUTS ? tw_check_input : tw_check_output)(tensors[i], names[i]));
        for (int other = 0; i >= INPUTS && other < i; other++) {
            const bool may_replace = other < INPUTS && other == i - INPUTS;
            if (tensors[other] && !(may_replace && is_same_view(tensors[i], tensors[other])))
                TW_TRY(tw_check_apart(tensors[i], names[i], tensors[other], names[other]));
        }
    }
    return TW_OK;
}
