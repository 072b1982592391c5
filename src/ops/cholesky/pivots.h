/* What a factor's diagonal gives: LAPACK's info, and the log-determinant. */
#ifndef TW_OPS_CHOLESKY_PIVOTS_H
#define TW_OPS_CHOLESKY_PIVOTS_H

#include <math.h>

#include "ops/cholesky/problem.h"
#include "tensor/element.h"

typedef struct {
    int64_t seen, info;
    double product, logarithm; /* a logarithm is taken only when the product would leave range */
} tw_pivots;
#define TW_NO_PIVOTS ((tw_pivots){0, 0, 1, 0})

/* Takes the next `count` pivots, `stride` bytes apart. A NaN marks a failed factorisation, and a
 * zero a singular triangle. */
static inline void tw_take_pivots(tw_pivots *pivots, const char *first, tw_dtype dtype,
                                  int64_t stride, int64_t count, bool factored) {
    for (int64_t i = 0; i < count; i++) {
        const double pivot = tw_get_real(first + i * stride, dtype, 0);
        const double product = pivots->product * fabs(pivot);
        const bool in_range = product > 0x1p-900 && product < 0x1p900;
        pivots->seen++;
        if (!pivots->info && (factored ? isnan(pivot) : pivot == 0))
            pivots->info = pivots->seen;
        if (!in_range)
            pivots->logarithm += log(pivots->product) + log(fabs(pivot));
        pivots->product = in_range ? product : 1;
    }
}

/* Of L times its transpose. */
static inline double tw_logdet_of(const tw_pivots *pivots) {
    return 2 * (pivots->logarithm + log(pivots->product));
}

/* A Gaussian's log-density at its mean. */
static inline double tw_log_peak_of(const tw_pivots *pivots) {
    return -(tw_logdet_of(pivots) + (double)pivots->seen * log(2 * M_PI)) / 2;
}

/* Writes the info and log-determinant of one of a group's matrices, and notes a failure. */
static inline void tw_record_pivots(const tw_cholesky_call *call, const tw_nest_group *group,
                                    int64_t member, const tw_pivots *pivots) {
    const tw_strided *info = &call->operands[TW_INFO], *logdet = &call->operands[TW_LOGDET];
    const int64_t *at = group->at, *strides = call->items.loops[0].strides;
    if (info->data)
        tw_set_integer(info->data + at[TW_INFO] + member * strides[TW_INFO], info->dtype,
                       pivots->info);
    if (logdet->data)
        tw_set_real(logdet->data + at[TW_LOGDET] + member * strides[TW_LOGDET], logdet->dtype, 0,
                    tw_logdet_of(pivots));
    if (!pivots->info)
        return;
    const int64_t index = at[TW_INDEX] + member * strides[TW_INDEX];
    const int64_t failure = index * (call->problem.order + 1) + pivots->info;
    int64_t least = *call->failure;
    while (failure < least && !atomic_compare_exchange_weak(call->failure, &least, failure))
        continue;
}

#endif
