/* What a factor's diagonal tells: LAPACK's info, and the log-determinant. */
#ifndef TW_OPS_CHOLESKY_PIVOTS_H
#define TW_OPS_CHOLESKY_PIVOTS_H

#include "ops/cholesky/problem.h"

/* A logarithm is taken only when the product would leave its range. */
typedef struct {
    int64_t seen, info;
    double product, logarithm;
} tw_pivots;
#define TW_NO_PIVOTS ((tw_pivots){0, 0, 1, 0})

/* A NaN marks a failed factorisation, and a zero a singular triangle. */
static inline void tw_take_pivot(tw_pivots *pivots, double pivot, bool factored) {
    pivots->seen++;
    if (!pivots->info && (factored ? isnan(pivot) : pivot == 0))
        pivots->info = pivots->seen;
    const double product = pivots->product * fabs(pivot);
    if (product > 0x1p-900 && product < 0x1p900) {
        pivots->product = product;
    } else {
        pivots->logarithm += log(pivots->product) + log(fabs(pivot));
        pivots->product = 1;
    }
}

/* Of L times its transpose. */
static inline double tw_logdet_of(const tw_pivots *pivots) {
    return 2 * (pivots->logarithm + log(pivots->product));
}

/* Of a triangle in the caller's memory. */
tw_pivots tw_read_pivots(const char *first, tw_dtype dtype, int64_t stride, int64_t order);

/* Gives the call what it wants to know of one of a group's matrices. */
void tw_record_pivots(const tw_cholesky_call *call, const tw_item_group *group, int64_t member,
                      const tw_pivots *pivots);

#endif
