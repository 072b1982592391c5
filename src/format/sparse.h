/* A tw_csr is a pattern with values. The public handle is a tw_csr and a transpose flag, so
 * that transposing is free and x @ w.T runs on w's own rows. */
#ifndef TW_FORMAT_SPARSE_H
#define TW_FORMAT_SPARSE_H

#include <stdbool.h>

#include "format/pattern.h"

typedef struct {
    tw_object object;
    tw_pattern *pattern;
    tw_dtype dtype;
    void *values;
    /* NULL unless it is quantized. Each value is then its row's scale times its int8. */
    int8_t *quantized;
    float *scales;
    int64_t longest_row; /* of a quantized matrix */

    void *_Atomic transpose; /* a tw_csr, built on first use */
    tw_cache plans;
    _Atomic int64_t spent;    /* modelled cycles in its first products */
    _Atomic bool widths_vary; /* see tw_sparse_expect_any_width */
} tw_csr;

struct tw_sparse {
    tw_csr *csr;
    bool transposed;
};

/* Uninitialised values on a pattern, which it retains. NULL when memory runs out. */
tw_csr *tw_csr_create(tw_pattern *pattern, tw_dtype dtype);

/* Moves a reference to `csr` into a new handle, or releases it on failure. NULL fails. */
tw_status tw_sparse_adopt(tw_csr *csr, bool transposed, tw_sparse **out);

/* A matrix with zeroed pointers, and uninitialised indices and values. */
tw_status tw_sparse_create(int64_t rows, int64_t columns, int64_t entries, tw_dtype dtype,
                           tw_sparse **out);

/* tw_sparse_cast of a quantized matrix. */
tw_status tw_cast_quantized(const tw_sparse *a, tw_dtype dtype, tw_sparse **out);

/* These borrow `a`, or its transpose, in CSR form. After NULL, return tw_null_status(). Where the
 * pattern is not a->csr's own, its `origins` lead to the values. */
tw_pattern *tw_pattern_by_rows(const tw_sparse *a, bool transpose);
tw_csr *tw_sparse_by_rows(const tw_sparse *a, bool transpose);

#endif
