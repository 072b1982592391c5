/* Matrix Market, as `real general`, with the digits that bring each value back when read as f64. */
#include "format/element.h"
#include "format/sparse.h"
#include "format/tensor.h"
#include "io/formats.h"

tw_status tw_write_sparse_mtx(tw_sink *sink, const tw_sparse *a) {
    const tw_csr *csr = tw_sparse_by_rows(a, false);
    if (!csr)
        return TW_ERROR_MEMORY;
    const tw_pattern *pattern = csr->pattern;
    tw_put_text(sink, "%%%%MatrixMarket matrix coordinate real general\n");
    tw_put_text(sink, "%" PRId64 " %" PRId64 " %" PRId64 "\n", pattern->rows, pattern->columns,
                pattern->entries);
    for (int64_t row = 0; row < pattern->rows && !sink->error; row++)
        for (int64_t entry = pattern->pointers[row]; entry < pattern->pointers[row + 1]; entry++)
            tw_put_text(sink, "%" PRId64 " %d %.17g\n", row + 1, pattern->indices[entry] + 1,
                        tw_get_real(csr->values, csr->dtype, entry));
    return TW_OK;
}

tw_status tw_begin_dense_mtx(tw_sink *sink, const tw_tensor *tensor) {
    if (tensor->rank > 2)
        return TW_FAIL(TW_ERROR_VALUE, "%s: Matrix Market cannot hold shape %s; use .npy",
                       sink->path, tw_show_shape(tensor->rank, tensor->shape).text);
    tw_put_text(sink, "%%%%MatrixMarket matrix array %s general\n",
                tensor->dtype == TW_I64 ? "integer" : "real");
    tw_put_text(sink, "%" PRId64 " %" PRId64 "\n", tensor->rank ? tensor->shape[0] : 1,
                tensor->rank == 2 ? tensor->shape[1] : 1);
    return TW_OK;
}

void tw_put_dense_mtx(tw_sink *sink, tw_dtype dtype, const char *elements, int64_t stride,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (dtype == TW_I64)
            tw_put_text(sink, "%" PRId64 "\n", tw_get_integer(elements + i * stride, dtype));
        else
            tw_put_text(sink, "%.17g\n", tw_get_number(elements + i * stride, dtype));
    }
}
