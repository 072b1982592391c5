/* Operations on a sparse matrix's entries that need no plan. */
#include "base/interrupt.h"
#include "base/sizes.h"
#include "format/sparse.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

/* NumPy's broadcasting: a view of the matrix's shape, with zero strides where `x` repeats. */
static tw_status broadcast(const tw_sparse *a, const tw_tensor *x, tw_tensor *view) {
    *view = tw_matrix_view(x->data, x->dtype, tw_sparse_rows(a), tw_sparse_columns(a));
    bool fits = x->rank <= 2;
    for (int axis = 0; fits && axis < 2; axis++) {
        const int own = axis + x->rank - 2;
        const bool repeats = own < 0 || x->shape[own] == 1;
        view->strides[axis] = repeats ? 0 : x->strides[own];
        fits = repeats || x->shape[own] == view->shape[axis];
    }
    if (!fits)
        return TW_FAIL(TW_ERROR_VALUE, "factors has shape %s, which does not broadcast to %s",
                       tw_show_shape(x->rank, x->shape).text, tw_show_shape(2, view->shape).text);
    return TW_OK;
}

/* With a constant `dtype`, which all three arrays then have, the conversions fold away. */
static inline __attribute__((always_inline)) tw_status
scale_rows(const tw_csr *from, const tw_tensor *factors, bool divide, tw_csr *to, tw_dtype dtype) {
    const tw_dtype in = dtype ? dtype : from->dtype, by = dtype ? dtype : factors->dtype,
                   out = dtype ? dtype : to->dtype;
    const tw_pattern *p = from->pattern;
    const int32_t *columns = p->indices;
    const int64_t stride = factors->strides[1];
    const void *values = from->values;
    void *restrict results = to->values;
    enum { RUN = 1 << 16 };
    const bool is_scalar = !stride && !factors->strides[0]; /* long runs then stand for the rows */
    for (int64_t row = 0, i = 0; i < p->entries; row++) {
        const int64_t end = is_scalar ? tw_min(i + RUN, p->entries) : p->pointers[row + 1];
        TW_TRY(tw_poll_between(i, end));
        const char *line = tw_matrix_at(factors, row, 0);
        for (; i < end; i++) {
            const double value = tw_get_real(values, in, i);
            const double factor = tw_get_number(stride ? line + columns[i] * stride : line, by);
            tw_set_real(results, out, i, divide ? value / factor : value * factor);
        }
    }
    return TW_OK;
}

tw_status tw_sparse_scale(const tw_sparse *a, const tw_tensor *factors, int divide, tw_dtype dtype,
                          tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    TW_TRY(tw_check_input(factors, "factors"));
    dtype = dtype ? dtype : a->csr->dtype;
    TW_TRY(tw_check_float(dtype, "dtype"));
    tw_tensor view;
    TW_TRY(broadcast(a, factors, &view));
    view = a->transposed ? tw_tensor_transpose(&view) : view;
    tw_csr *csr = tw_csr_create(a->csr->pattern, dtype);
    if (!csr)
        return TW_ERROR_MEMORY;
    const tw_dtype common = a->csr->dtype == dtype && view.dtype == dtype ? dtype : 0;
    const tw_status status = common == TW_F32   ? scale_rows(a->csr, &view, divide, csr, TW_F32)
                             : common == TW_F64 ? scale_rows(a->csr, &view, divide, csr, TW_F64)
                                                : scale_rows(a->csr, &view, divide, csr, 0);
    if (status == TW_OK)
        return tw_sparse_adopt(csr, a->transposed, out);
    tw_release(csr);
    return status;
}

tw_status tw_sparse_diagonal(const tw_sparse *a, int64_t offset, const tw_tensor *out) {
    TW_REQUIRE(a);
    TW_TRY(tw_check_output(out, "out"));
    TW_TRY(tw_check_float(out->dtype, "out"));
    const tw_pattern *p = a->csr->pattern;
    offset = tw_max(tw_min(offset, TW_MAX_DIMENSION), -TW_MAX_DIMENSION) * (a->transposed ? -1 : 1);
    const int64_t top = tw_max(-offset, 0), left = tw_max(offset, 0);
    const int64_t length = tw_max(tw_min(p->rows - top, p->columns - left), 0);
    if (!tw_has_shape(out, 1, &length))
        return TW_FAIL(TW_ERROR_VALUE, "out has shape %s, but the diagonal has length %" PRId64,
                       tw_show_shape(out->rank, out->shape).text, length);
    for (int64_t i = 0; i < length; i++) {
        TW_TRY(tw_poll_at(i));
        const int64_t entry = tw_find_entry(p, top + i, left + i);
        tw_set_real((char *)out->data + i * out->strides[0], out->dtype, 0,
                    entry < 0 ? 0 : tw_get_real(a->csr->values, a->csr->dtype, entry));
    }
    return TW_OK;
}
