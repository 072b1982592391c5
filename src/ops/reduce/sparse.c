/* Reductions of a sparse matrix, whose absent entries are zeros. Each row, or each column, is
 * folded in f64. A dense reduction of those results then does the rest: the other axis, the scale,
 * the update and the output's type. */
#include "format/sparse.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "tensor/element.h"

static const double identities[TW_ANY + 1] = {[TW_PROD] = 1,
                                              [TW_MIN] = INFINITY,
                                              [TW_MAX] = -INFINITY,
                                              [TW_LOGSUMEXP] = -INFINITY,
                                              [TW_ALL] = 1};

static inline double fold(tw_reduce_op op, double total, double x) {
    switch (op) {
    case TW_SUM_SQUARES: return total + x * x;
    case TW_PROD: return total * x;
    case TW_MIN: return isnan(x) ? x : x < total ? x : total;
    case TW_MAX: return isnan(x) ? x : x > total ? x : total;
    case TW_LOGSUMEXP:
        return x == total ? x + M_LN2 : fmax(x, total) + log1p(exp(-fabs(x - total)));
    case TW_ALL: return total != 0 && x != 0;
    case TW_ANY: return total != 0 || x != 0;
    default: return total + x;
    }
}

/* By rows, or else by columns, whose entries it counts unless `counts` is NULL. */
static inline __attribute__((always_inline)) tw_status
fold_entries(tw_reduce_op op, const tw_csr *csr, bool by_rows, double *totals, int32_t *counts) {
    const tw_pattern *p = csr->pattern;
    const tw_dtype dtype = csr->dtype;
    for (int64_t row = 0; by_rows && row < p->rows; row++) {
        double total = totals[row];
        for (int64_t i = p->pointers[row]; i < p->pointers[row + 1]; i++)
            total = fold(op, total, tw_get_real(csr->values, dtype, i));
        totals[row] = total;
        TW_TRY(tw_poll_at(row));
    }
    for (int64_t i = 0; !by_rows && i < p->entries; i++) {
        const int32_t column = p->indices[i];
        totals[column] = fold(op, totals[column], tw_get_real(csr->values, dtype, i));
        if (counts)
            counts[column]++;
        TW_TRY(tw_poll_at(i));
    }
    return TW_OK;
}

static tw_status fold_lines(tw_reduce_op op, const tw_csr *csr, bool by_rows, double *totals) {
    const tw_pattern *p = csr->pattern;
    const int64_t lines = by_rows ? p->rows : p->columns, length = by_rows ? p->columns : p->rows;
    for (int64_t i = 0; i < lines; i++)
        totals[i] = identities[op];
    if (op == TW_SUM || op == TW_MEAN) {
        TW_TRY(fold_entries(TW_SUM, csr, by_rows, totals, NULL));
        for (int64_t i = 0; op == TW_MEAN && i < lines; i++)
            totals[i] /= (double)length;
        return TW_OK;
    }
    int32_t *counts = tw_allocate_zeros(by_rows ? 0 : lines, sizeof *counts);
    const tw_status status =
        counts ? fold_entries(op, csr, by_rows, totals, counts) : TW_ERROR_MEMORY;
    for (int64_t i = 0; status == TW_OK && i < lines; i++) {
        const int64_t absent = length - (by_rows ? p->pointers[i + 1] - p->pointers[i] : counts[i]);
        if (absent)
            totals[i] = fold(op, totals[i], op == TW_LOGSUMEXP ? log((double)absent) : 0);
    }
    free(counts);
    return status;
}

tw_status tw_sparse_reduce(const tw_sparse *a, const tw_reduction *reduction,
                           const tw_run_options *run) {
    TW_REQUIRE(a);
    TW_REQUIRE(reduction);
    tw_reduction r = TW_REDUCTION_INIT;
    TW_TRY(tw_take_options(&r, reduction, "reduction"));
    if (!tw_reduce_op_name(r.op))
        return TW_FAIL(TW_ERROR_VALUE, "op: %d is no tw_reduce_op", (int)r.op);
    if (r.axes < 1 || r.axes > 3)
        return TW_FAIL(TW_ERROR_VALUE, "a sparse matrix is reduced over axis 0, axis 1 or both");
    if (r.axes == 3 && (r.op == TW_SUM || r.op == TW_SUM_SQUARES)) { /* zeros add nothing */
        const tw_tensor values =
            tw_matrix_view(a->csr->values, a->csr->dtype, tw_sparse_entries(a), 1);
        r.x = &values;
        r.partials = r.partials ? r.partials : TW_F64;
        return tw_reduce(&r, 1, run);
    }
    const bool by_rows = r.axes >> !a->transposed & 1; /* of the stored matrix */
    const int64_t lines = by_rows ? a->csr->pattern->rows : a->csr->pattern->columns;
    double *totals = tw_allocate(lines, sizeof *totals);
    tw_status status = totals ? fold_lines(r.op, a->csr, by_rows, totals) : TW_ERROR_MEMORY;
    const tw_tensor x = by_rows != a->transposed ? tw_matrix_view(totals, TW_F64, lines, 1)
                                                 : tw_matrix_view(totals, TW_F64, 1, lines);
    r.x = &x;
    r.op = r.op == TW_SUM_SQUARES ? TW_SUM : r.op;
    if (status == TW_OK)
        status = tw_reduce(&r, 1, run);
    free(totals);
    return status;
}
