/* exp(x - greatest) on vectors, for sums that hold exp(0), and the logarithm of such a sum. */
#ifndef TW_KERNEL_EPILOGUE_EXP_H
#define TW_KERNEL_EPILOGUE_EXP_H

#include <math.h>

#include "simd/simd.h"

#define EXP_LEAST TW_BY_TYPE(-80.0F, -700.0)

/* Times 2^EXP_LIFT, every exponential that the type can hold, subnormals included, is a normal
 * number. Arithmetic on subnormals is many times slower on Intel's cores. */
enum { EXP_LIFT = TW_BY_TYPE(40, 72) };
#define EXP_LIFTED_ONE TW_BY_TYPE(0x1p40F, 0x1p72)

TW_INLINE vec vec_exp_least(int lift) {
    return vec_splat(EXP_LEAST - (real)lift * (real)M_LN2);
}

/* x - greatest, and 0 where they are equal, even for infinities. */
TW_INLINE vec vec_gap(vec x, vec greatest) {
    return (vec)((vec_bits)(x - greatest) & (vec_bits)(x != greatest));
}

/* exp(d) 2^lift. With d = n ln 2 + r and |r| <= ln 2 / 2, exp(d) is Taylor's series in r times 2^n.
 * d is clamped from below, a little before the result would be subnormal. */
TW_INLINE vec vec_exp_lifted(vec d, int lift) {
    enum { DEGREE = TW_BY_TYPE(7, 13), FRACTION_BITS = TW_BY_TYPE(23, 52) };

    /* Its last bits count units, from an exponent's bias. */
    const vec rounder = vec_splat(TW_BY_TYPE(0x1.8p23F + 127, 0x1.8p52 + 1023) + (real)lift);

    d = vec_max(vec_exp_least(lift), d);
    const vec rounded = vec_fma(d, vec_splat((real)M_LOG2E), rounder), n = rounded - rounder;
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    const vec r = vec_fma(n, vec_splat(TW_BY_TYPE(-0x1.7f7d1cp-20F, -0x1.a39ef35793c76p-33)),
                          vec_fma(n, vec_splat(TW_BY_TYPE(-0x1.62e4p-1F, -0x1.62e42feep-1)), d));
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

/* For sums that hold exp(0), beside which the clamp is far below an ulp. */
TW_INLINE vec vec_exp_below(vec x, vec greatest) {
    return vec_exp_lifted(vec_gap(x, greatest), 0);
}

/* exp(d) 2^EXP_LIFT, or 0 where exp(d) underflows altogether. */
TW_INLINE vec vec_exp_or_zero(vec d) {
    return (vec)((vec_bits)vec_exp_lifted(d, EXP_LIFT) & ~(vec_bits)(d < vec_exp_least(EXP_LIFT)));
}

/* x / 2^EXP_LIFT, for x >= 0. A subnormal result is rounded by an addition of normal numbers, which
 * leaves its bits in the sum's fraction. */
TW_INLINE vec vec_unlift(vec x) {
    const vec least_normal = vec_splat(EXP_LIFTED_ONE * TW_BY_TYPE(0x1p-126F, 0x1p-1022));
    const vec_bits tiny = (vec_bits)(x < least_normal);
    return (vec)((((vec_bits)(x + least_normal) - (vec_bits)least_normal) & tiny) |
                 (vec_bits)((vec)((vec_bits)x & ~tiny) * vec_splat(1 / EXP_LIFTED_ONE)));
}

/* For a finite x >= 0, or NaN. With 1 + x = 2^n (1 + f) and t = f / (2 + f), which is within 0.172
 * of 0, log(1 + f) is 2 atanh(t). Its first term is taken as f - t f, which rounds less. */
TW_INLINE vec vec_log1p(vec x) {
    enum { TERMS = TW_BY_TYPE(4, 10), FRACTION_BITS = TW_BY_TYPE(23, 52) };
    const vec sum = x + 1, units = vec_splat(TW_BY_TYPE(0x1p23F, 0x1p52));
    const vec_bits scaled = (vec_bits)(sum >= vec_splat((real)M_SQRT2));
    const vec_bits n = ((vec_bits)sum - (vec_bits)vec_splat((real)M_SQRT1_2)) >> FRACTION_BITS;
    const vec fraction = (vec)((vec_bits)sum - (n << FRACTION_BITS)) - 1;
    const vec f = (vec)(((vec_bits)fraction & scaled) | ((vec_bits)x & ~scaled));
    const vec t = f / (f + 2), square = t * t;
    vec series = vec_zero();
    TW_UNROLLED_FOR (i, TERMS)
        series = vec_fma(series, square, vec_splat((real)(2.0 / (2 * (TERMS - i) + 1))));
    return vec_fma((vec)((n & scaled) | (vec_bits)units) - units, vec_splat((real)M_LN2),
                   vec_fms(t, vec_fms(square, series, f), f));
}

#endif
