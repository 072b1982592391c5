#include "format/sparse.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static void clear_csr(void *self) {
    tw_csr *csr = self;
    tw_cache_clear(&csr->plans);
    tw_release(csr->transpose);
    tw_release(csr->pattern);
    free(csr->values);
    free(csr->quantized);
    free(csr->scales);
}

tw_csr *tw_csr_create(tw_pattern *pattern, tw_dtype dtype) {
    tw_csr *csr = tw_object_create(sizeof *csr, clear_csr);
    if (!csr)
        return NULL;
    csr->pattern = tw_retain(pattern);
    csr->dtype = dtype;
    csr->values = tw_allocate(pattern->entries, tw_dtype_size(dtype));
    tw_prefer_huge_pages(csr->values, pattern->entries, tw_dtype_size(dtype));
    if (csr->values)
        return csr;
    tw_release(csr);
    return NULL;
}

tw_status tw_sparse_adopt(tw_csr *csr, bool transposed, tw_sparse **out) {
    tw_sparse *a = csr ? tw_allocate(1, sizeof *a) : NULL;
    if (!a) {
        tw_release(csr);
        return tw_null_status();
    }
    *a = (tw_sparse){csr, transposed};
    *out = a;
    return TW_OK;
}

tw_status tw_sparse_create(int64_t rows, int64_t columns, int64_t entries, tw_dtype dtype,
                           tw_sparse **out) {
    tw_pattern *pattern = tw_pattern_create(rows, columns, entries);
    tw_csr *csr = pattern ? tw_csr_create(pattern, dtype) : NULL;
    tw_release(pattern);
    return tw_sparse_adopt(csr, false, out);
}

void tw_sparse_free(tw_sparse *a) {
    if (a)
        tw_release(a->csr);
    free(a);
}

tw_pattern *tw_pattern_by_rows(const tw_sparse *a, bool transpose) {
    return a->transposed == transpose ? a->csr->pattern : tw_pattern_transpose(a->csr->pattern);
}

/* The values of a new matrix: element gather[i] becomes entry scatter[i], where NULL stands for i.
 */
typedef struct {
    const char *data;
    tw_dtype dtype;
    int64_t stride;
    const int64_t *gather, *scatter;
} value_source;

/* After NULL, return tw_null_status(). */
static tw_csr *create_from(tw_pattern *pattern, tw_dtype dtype, const value_source from) {
    enum { RUN = 1 << 20 };
    const int64_t size = (int64_t)tw_dtype_size(dtype);
    const bool plain = dtype == from.dtype && from.stride == size && !from.gather && !from.scatter;
    tw_csr *csr = tw_csr_create(pattern, dtype);
    for (int64_t first = 0; csr && first < pattern->entries; first += RUN) {
        if (first && tw_poll() != TW_OK) {
            tw_release(csr);
            return NULL;
        }
        const int64_t end = tw_min(first + RUN, pattern->entries);
        char *to = csr->values;
        if (plain)
            memcpy(to + first * size, from.data + first * size, (size_t)((end - first) * size));
        for (int64_t i = first; !plain && i < end; i++) {
            const char *value = from.data + (from.gather ? from.gather[i] : i) * from.stride;
            tw_set_real(to, dtype, from.scatter ? from.scatter[i] : i,
                        tw_get_real(value, from.dtype, 0));
        }
    }
    return csr;
}

static value_source values_of(const tw_csr *csr, const int64_t *gather) {
    return (value_source){csr->values, csr->dtype, (int64_t)tw_dtype_size(csr->dtype), gather,
                          NULL};
}

tw_csr *tw_sparse_by_rows(const tw_sparse *a, bool transpose) {
    tw_csr *csr = a->csr;
    if (a->transposed == transpose)
        return csr;
    if (csr->transpose)
        return csr->transpose;
    tw_pattern *pattern = tw_pattern_transpose(csr->pattern);
    tw_csr *transposed =
        pattern ? create_from(pattern, csr->dtype, values_of(csr, pattern->origins)) : NULL;
    return transposed ? tw_publish(&csr->transpose, transposed) : NULL;
}

tw_status tw_sparse_transpose(const tw_sparse *a, tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    return tw_sparse_adopt(tw_retain(a->csr), !a->transposed, out);
}

tw_status tw_sparse_with_values(const tw_sparse *a, const tw_tensor *values, tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    TW_TRY(tw_check_input(values, "values"));
    TW_TRY(tw_check_float(values->dtype, "values"));
    tw_pattern *pattern = a->csr->pattern;
    if (values->rank != 1 || values->shape[0] != pattern->entries)
        return TW_FAIL(TW_ERROR_VALUE,
                       "values has shape %s, but the pattern has %" PRId64 " entries",
                       tw_show_shape(values->rank, values->shape).text, pattern->entries);

    const tw_pattern *logical = tw_pattern_by_rows(a, false);
    if (!logical)
        return tw_null_status();
    tw_csr *csr = create_from(pattern, values->dtype,
                              (value_source){values->data, values->dtype, values->strides[0], NULL,
                                             a->transposed ? logical->origins : NULL});
    return tw_sparse_adopt(csr, a->transposed, out);
}

tw_status tw_sparse_cast(const tw_sparse *a, tw_dtype dtype, tw_sparse **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    TW_TRY(tw_check_float(dtype, "dtype"));
    const tw_csr *from = a->csr;
    if (from->dtype == dtype)
        return tw_sparse_adopt(tw_retain(from), a->transposed, out);
    if (from->quantized && dtype != TW_F64)
        return tw_cast_quantized(a, dtype, out);
    tw_csr *csr = create_from(from->pattern, dtype, values_of(from, NULL));
    return tw_sparse_adopt(csr, a->transposed, out);
}

int64_t tw_sparse_rows(const tw_sparse *a) {
    return !a ? 0 : a->transposed ? a->csr->pattern->columns : a->csr->pattern->rows;
}

int64_t tw_sparse_columns(const tw_sparse *a) {
    return !a ? 0 : a->transposed ? a->csr->pattern->rows : a->csr->pattern->columns;
}

int64_t tw_sparse_entries(const tw_sparse *a) {
    return a ? a->csr->pattern->entries : 0;
}

tw_dtype tw_sparse_dtype(const tw_sparse *a) {
    return a ? a->csr->dtype : (tw_dtype)0;
}

tw_status tw_sparse_csr(const tw_sparse *a, const int64_t **pointers, const int32_t **columns,
                        const void **values) {
    TW_REQUIRE(a);
    const tw_csr *csr = tw_sparse_by_rows(a, false);
    if (!csr)
        return tw_null_status();
    if (pointers)
        *pointers = csr->pattern->pointers;
    if (columns)
        *columns = csr->pattern->indices;
    if (values)
        *values = csr->values;
    return TW_OK;
}
