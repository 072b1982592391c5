/* exp(x - greatest) on vectors, for sums that hold exp(0). */
#ifndef TW_KERNEL_EPILOGUE_EXP_H
#define TW_KERNEL_EPILOGUE_EXP_H

#include <math.h>

#include "simd/simd.h"

#define EXP_LEAST TW_BY_TYPE(-80.0F, -700.0)

/* With d = n ln 2 + r and |r| <= ln 2 / 2, exp(d) is Taylor's series in r times 2^n.
 * Rounding ln 2 costs no more than rounding d did. Differences are cut off where the result would
 * be subnormal, far below an ulp of the sum. Where x is the greatest the result is 1, even for an
 * infinity. */
TW_INLINE vec vec_exp_below(vec x, vec greatest) {
    enum { DEGREE = TW_BY_TYPE(7, 13), FRACTION_BITS = TW_BY_TYPE(23, 52) };

    /* Its last bits count units, from an exponent's bias. */
    const vec rounder = vec_splat(TW_BY_TYPE(0x1.8p23F + 127, 0x1.8p52 + 1023));

    const vec d =
        vec_max(vec_splat(EXP_LEAST), (vec)((vec_bits)(x - greatest) & (vec_bits)(x != greatest)));
    const vec rounded = vec_fma(d, vec_splat((real)M_LOG2E), rounder), n = rounded - rounder;
    const vec r = vec_fma(n, vec_splat((real)-M_LN2), d);
    double factorial = 1;
    TW_UNROLLED_FOR (i, DEGREE)
        factorial *= i + 1;
    vec series = vec_splat((real)(1 / factorial));
    TW_UNROLLED_FOR (i, DEGREE) {
        factorial /= DEGREE - i;
        series = vec_fma(series, r, vec_splat((real)(1 / factorial)));
    }
    return series * (vec)((vec_bits)rounded << FRACTION_BITS);
}

#endif
