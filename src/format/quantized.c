/* A quantized matrix keeps int8 values, and a scale for each row, beside the floats that they stand
 * for. Only products look at them. */
#include "base/interrupt.h"
#include "base/memory.h"
#include "format/sparse.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

typedef tw_status row_filler(const void *context, int64_t row, tw_csr *to);

static tw_status fill_rows(tw_csr *csr, row_filler *fill, const void *context) {
    const int64_t *pointers = csr->pattern->pointers;
    for (int64_t row = 0; row < csr->pattern->rows; row++) {
        const int64_t length = pointers[row + 1] - pointers[row];
        if (length > TW_MAX_QUANTIZED_ROW)
            return TW_FAIL(TW_ERROR_LIMIT,
                           "row %" PRId64 " has %" PRId64
                           " entries, past a quantized matrix's limit of %d",
                           row, length, TW_MAX_QUANTIZED_ROW);
        TW_TRY(tw_poll_between(pointers[row], pointers[row + 1]));
        TW_TRY(fill(context, row, csr));
        csr->longest_row = tw_max(csr->longest_row, length);
        for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++)
            tw_set_real(csr->values, csr->dtype, entry,
                        (double)csr->scales[row] * csr->quantized[entry]);
    }
    return TW_OK;
}

static tw_status create(tw_pattern *pattern, tw_dtype dtype, row_filler *fill, const void *context,
                        bool transposed, tw_sparse **out) {
    tw_csr *csr = pattern ? tw_csr_create(pattern, dtype) : NULL;
    if (!csr)
        return tw_null_status();
    csr->quantized = tw_allocate(pattern->entries, sizeof *csr->quantized);
    csr->scales = tw_allocate(pattern->rows, sizeof *csr->scales);
    const tw_status status =
        csr->quantized && csr->scales ? fill_rows(csr, fill, context) : TW_ERROR_MEMORY;
    if (status == TW_OK)
        return tw_sparse_adopt(csr, transposed, out);
    tw_release(csr);
    return status;
}

static tw_status copy_row(const void *context, int64_t row, tw_csr *to) {
    const tw_csr *from = context;
    const int64_t begin = to->pattern->pointers[row], end = to->pattern->pointers[row + 1];
    to->scales[row] = from->scales[row];
    memcpy(to->quantized + begin, from->quantized + begin, (size_t)(end - begin));
    return TW_OK;
}

tw_status tw_cast_quantized(const tw_sparse *a, tw_dtype dtype, tw_sparse **out) {
    return create(a->csr->pattern, dtype, copy_row, a->csr, a->transposed, out);
}

/* Only a scale that has underflowed lets a quotient pass 127. */
static tw_status quantize_row(const void *context, int64_t row, tw_csr *to) {
    const tw_csr *from = context;
    const int64_t begin = to->pattern->pointers[row], end = to->pattern->pointers[row + 1];
    double largest = 0;
    for (int64_t entry = begin; entry < end; entry++) {
        const double value = tw_get_real(from->values, from->dtype, entry);
        if (!isfinite((float)(value / INT8_MAX) * INT8_MAX))
            return TW_FAIL(TW_ERROR_VALUE, "cannot quantize %g, the entry at (%" PRId64 ", %d)",
                           value, row, to->pattern->indices[entry]);
        largest = fabs(value) > largest ? fabs(value) : largest;
    }
    const double scale = to->scales[row] = (float)(largest / INT8_MAX);
    for (int64_t entry = begin; entry < end; entry++) {
        const double value = tw_get_real(from->values, from->dtype, entry);
        const int64_t nearest = scale > 0 ? lrint(value / scale) : 0;
        to->quantized[entry] = (int8_t)tw_max(-INT8_MAX, tw_min(nearest, INT8_MAX));
    }
    return TW_OK;
}

/* Products in f64 would not use the int8 values. */
static tw_dtype quantized_dtype(const tw_sparse *a) {
    return a->csr->dtype == TW_F64 ? TW_F32 : a->csr->dtype;
}

tw_status tw_sparse_quantize(const tw_sparse *a, tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    const tw_csr *from = tw_sparse_by_rows(a, false);
    if (!from)
        return tw_null_status();
    return create(from->pattern, quantized_dtype(a), from->quantized ? copy_row : quantize_row,
                  from, false, out);
}

typedef struct {
    const tw_tensor *values, *scales;
} given_rows;

static tw_status take_row(const void *context, int64_t row, tw_csr *to) {
    const tw_tensor *values = ((const given_rows *)context)->values;
    const tw_tensor *scales = ((const given_rows *)context)->scales;
    to->scales[row] =
        scales ? tw_get_float((const char *)scales->data + row * scales->strides[0], TW_F32) : 1;
    if (!isfinite(to->scales[row]))
        return TW_FAIL(TW_ERROR_VALUE, "the scale of row %" PRId64 " is %g", row, to->scales[row]);
    for (int64_t entry = to->pattern->pointers[row]; entry < to->pattern->pointers[row + 1];
         entry++)
        to->quantized[entry] = ((const int8_t *)values->data)[entry * values->strides[0]];
    return TW_OK;
}

static tw_status check_vector(const tw_tensor *x, const char *name, tw_dtype dtype, int64_t length,
                              const char *of) {
    TW_TRY(tw_check_input(x, name));
    if (x->dtype != dtype)
        return TW_FAIL(TW_ERROR_TYPE, "%s holds %s, where %s is needed", name,
                       tw_dtype_name(x->dtype), tw_dtype_name(dtype));
    if (!tw_has_shape(x, 1, &length))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but the pattern has %" PRId64 " %s", name,
                       tw_show_shape(x->rank, x->shape).text, length, of);
    return TW_OK;
}

tw_status tw_sparse_with_quantized(const tw_sparse *a, const tw_tensor *values,
                                   const tw_tensor *scales, tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    TW_TRY(check_vector(values, "values", TW_I8, tw_sparse_entries(a), "entries"));
    if (scales)
        TW_TRY(check_vector(scales, "scales", TW_F32, tw_sparse_rows(a), "rows"));
    return create(tw_pattern_by_rows(a, false), quantized_dtype(a), take_row,
                  &(given_rows){values, scales}, false, out);
}

int tw_sparse_quantized(const tw_sparse *a, const int8_t **values, const float **scales) {
    if (!a || a->transposed || !a->csr->quantized)
        return 0;
    if (values)
        *values = a->csr->quantized;
    if (scales)
        *scales = a->csr->scales;
    return 1;
}
