#include "rows.h"

#include "tensor/element.h"
#include "tensor/tensor.h"

void tw_copy_line(const char *from, tw_dtype from_type, int64_t from_step, char *to,
                  tw_dtype to_type, int64_t to_step, int64_t length) {
    const size_t size = tw_dtype_size(to_type);
    if (from_type != to_type)
        for (int64_t i = 0; i < length; i++)
            tw_set_real(to + i * to_step, to_type, 0,
                        tw_get_real(from + i * from_step, from_type, 0));
    else if (from_step == (int64_t)size && to_step == (int64_t)size)
        memcpy(to, from, (size_t)length * size);
    else
        for (int64_t i = 0; i < length; i++)
            memcpy(to + i * to_step, from + i * from_step, size);
}

/* All that lies along the axes from `axis` on. */
static void copy_block(const tw_tensor *x, const char *from, const tw_tensor *y, char *to,
                       int axis) {
    if (axis == x->rank)
        tw_copy_line(from, x->dtype, 0, to, y->dtype, 0, 1);
    else if (axis == x->rank - 1)
        tw_copy_line(from, x->dtype, x->strides[axis], to, y->dtype, y->strides[axis],
                     x->shape[axis]);
    else
        for (int64_t i = 0; i < x->shape[axis]; i++)
            copy_block(x, from + i * x->strides[axis], y, to + i * y->strides[axis], axis + 1);
}

static char *row_at(const tw_row_list *rows, int64_t i) {
    const int64_t row = rows->list ? rows->list[rows->first + i] : rows->first + i;
    return (char *)rows->tensor->data + row * rows->tensor->strides[0];
}

void tw_copy_rows(tw_row_list from, tw_row_list to, int64_t count) {
    if (!count || !tw_row_bytes(from.tensor))
        return;
    for (int64_t i = 0; i < count; i++)
        copy_block(from.tensor, row_at(&from, i), to.tensor, row_at(&to, i), 1);
}

tw_tensor tw_rows_like(const tw_tensor *tensor, tw_dtype dtype, int64_t count) {
    tw_tensor shaped = *tensor;
    shaped.shape[0] = count;
    return tw_tensor_view(NULL, dtype, shaped.rank, shaped.shape);
}

tw_status tw_create_rows(const tw_tensor *like, tw_dtype dtype, int64_t count, tw_tensor *out) {
    const tw_tensor layout = tw_rows_like(like, dtype, count);
    return tw_tensor_create(dtype, layout.rank, layout.shape, out);
}

int64_t tw_row_bytes(const tw_tensor *tensor) {
    int64_t bytes = (int64_t)tw_dtype_size(tensor->dtype);
    for (int axis = 1; axis < tensor->rank; axis++)
        bytes *= tensor->shape[axis];
    return bytes;
}

int64_t tw_bytes_of(const tw_tensor *tensor) {
    return tw_tensor_elements(tensor) * (int64_t)tw_dtype_size(tensor->dtype);
}

tw_status tw_check_rows(const tw_tensor *tensor, int64_t count, const char *name) {
    TW_TRY(tw_check_layout(tensor, name));
    if (!tensor->rank || tensor->shape[0] != count)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but this rank has %" PRId64 " of its rows",
                       name, tw_show_shape(tensor->rank, tensor->shape).text, count);
    return TW_OK;
}

static int64_t length_of(const tw_pattern *pattern, int64_t row) {
    return row < 0 ? 0 : pattern->pointers[row + 1] - pattern->pointers[row];
}

tw_status tw_take_rows(const tw_sparse *a, const int64_t *list, int64_t count, tw_sparse **out) {
    const tw_csr *from = tw_sparse_by_rows(a, false);
    if (!from)
        return tw_null_status();
    const size_t size = tw_dtype_size(from->dtype);
    int64_t entries = 0;
    for (int64_t i = 0; i < count; i++)
        entries += length_of(from->pattern, list[i]);
    TW_TRY(tw_sparse_create(count, from->pattern->columns, entries, from->dtype, out));
    const tw_csr *to = (*out)->csr;
    for (int64_t i = 0, place = 0; i < count; to->pattern->pointers[++i] = place) {
        const size_t length = (size_t)length_of(from->pattern, list[i]);
        const int64_t first = length ? from->pattern->pointers[list[i]] : 0;
        memcpy(to->pattern->indices + place, from->pattern->indices + first,
               length * sizeof(int32_t));
        memcpy((char *)to->values + (size_t)place * size,
               (const char *)from->values + (size_t)first * size, length * size);
        place += (int64_t)length;
    }
    return TW_OK;
}

tw_status tw_plan_rows(const tw_sparse *a, const int64_t *list, const tw_tensor *b,
                       const tw_tensor *c, const tw_matmul_options *options, tw_plan **out) {
    if (!list)
        return tw_plan_matmul(a, TW_LEFT, b, c, options, out);
    tw_sparse *some;
    TW_TRY(tw_take_rows(a, list, c->shape[0], &some));
    const tw_status status = tw_plan_matmul(some, TW_LEFT, b, c, options, out);
    tw_sparse_free(some);
    return status;
}

/* Its transpose has one entry in each row. */
tw_status tw_scatter_add_matrix(const int64_t *into, int64_t count, int64_t rows, tw_sparse **out) {
    TW_TRY(tw_check_dimensions(rows, count));
    TW_TRY(tw_sparse_create(count, rows, count, TW_F32, out));
    const tw_csr *csr = (*out)->csr;
    for (int64_t i = 0; i < count; i++) {
        csr->pattern->pointers[i + 1] = i + 1;
        csr->pattern->indices[i] = (int32_t)into[i];
        ((float *)csr->values)[i] = 1;
    }
    (*out)->transposed = true;
    return TW_OK;
}
