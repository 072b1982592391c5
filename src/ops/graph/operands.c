#include "ops/graph/operands.h"

#include <string.h>

#include "base/memory.h"

tw_status tw_add_operand(tw_operands *all, tw_operand o, int64_t rows, const tw_tensor *like) {
    TW_TRY((o.written ? tw_check_output : tw_check_input)(o.tensor, o.name));
    TW_TRY(tw_check_float(o.tensor->dtype, o.name));
    int64_t shape[TW_MAX_RANK] = {rows};
    const int rank = like->rank ? like->rank : 1;
    memcpy(shape + 1, like->shape + 1, (size_t)(rank - 1) * sizeof *shape);
    if (!tw_has_shape(o.tensor, rank, shape))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must have %s", o.name,
                       tw_show_shape(o.tensor->rank, o.tensor->shape).text,
                       tw_show_shape(rank, shape).text);
    for (const tw_operand *other = all->list; other < all->list + all->count; other++)
        if (o.written || other->written)
            TW_TRY(tw_check_apart(o.tensor, o.name, other->tensor, other->name));
    all->dtype = all->dtype == TW_F64 || o.tensor->dtype == TW_F64 ? TW_F64 : TW_F32;
    all->list[all->count++] = o;
    return TW_OK;
}

static tw_tensor copy_of(const tw_operands *all, const tw_operand *o) {
    return tw_tensor_view(o->copy, all->dtype, o->tensor->rank, o->tensor->shape);
}

static tw_status open_operand(const tw_operands *all, tw_operand *o) {
    const tw_tensor *given = o->tensor, packed = copy_of(all, o);
    const int64_t elements = tw_tensor_elements(given);
    bool usable = given->dtype == all->dtype && elements;
    for (int axis = !o->one_row; axis < given->rank; axis++)
        usable &= given->shape[axis] == 1 || given->strides[axis] == packed.strides[axis];
    if (!usable && !(o->copy = tw_allocate(elements, tw_dtype_size(all->dtype))))
        return TW_ERROR_MEMORY;
    *o->rows = usable ? (tw_rows){given->data, given->strides[0]}
                      : (tw_rows){o->copy, elements ? packed.strides[0] : 0};
    if (usable || o->written)
        return TW_OK;
    const tw_tensor copy = copy_of(all, o);
    return tw_tensor_copy(given, &copy);
}

tw_status tw_open_operands(tw_operands *all) {
    for (int i = 0; i < all->count; i++)
        TW_TRY(open_operand(all, &all->list[i]));
    for (const tw_operand *o = all->list; o < all->list + all->count; o++)
        for (int64_t row = 0; o->zeroed && row < o->tensor->shape[0]; row++)
            memset(tw_row(*o->rows, row), 0,
                   (size_t)(tw_tensor_elements(o->tensor) / o->tensor->shape[0]) *
                       tw_dtype_size(all->dtype));
    return TW_OK;
}

tw_status tw_close_operands(tw_operands *all, tw_status status) {
    for (const tw_operand *o = all->list; o < all->list + all->count; o++) {
        if (status == TW_OK && o->written && o->copy) {
            const tw_tensor copy = copy_of(all, o);
            status = tw_tensor_copy(&copy, o->tensor);
        }
        free(o->copy);
    }
    return status;
}
