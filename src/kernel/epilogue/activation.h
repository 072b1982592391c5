/* Activations on vectors. Each is x times a function that rises from 0 to 1, so that NaN and the
 * infinities give what the defining formula gives. */
#ifndef TW_KERNEL_EPILOGUE_ACTIVATION_H
#define TW_KERNEL_EPILOGUE_ACTIVATION_H

#include "kernel/epilogue/exp.h"
#include "tilewise.h"

TW_INLINE vec vec_choose(vec_bits mask, vec where_set, vec elsewhere) {
    return (vec)((mask & (vec_bits)where_set) | (~mask & (vec_bits)elsewhere));
}

TW_INLINE vec vec_magnitude(vec x) {
    return (vec)((vec_bits)x & ~(vec_bits)vec_splat((real)-0.0));
}

/* 1 / (1 + exp(-z)), from exp(-|z|), which cannot overflow. */
TW_INLINE vec vec_logistic(vec z) {
    const vec exponent = -vec_magnitude(z), one = vec_splat(1);
    const vec tail = vec_choose((vec_bits)(exponent < vec_splat(EXP_LEAST)), vec_zero(),
                                vec_exp_below(exponent, vec_zero()));
    return vec_choose((vec_bits)(z < vec_zero()), tail, one) / (one + tail);
}

TW_INLINE vec vec_polynomial(const real *coefficients, int degree, vec x) {
    vec sum = vec_splat(coefficients[degree]);
    TW_UNROLLED_FOR (i, degree)
        sum = vec_fma(sum, x, vec_splat(coefficients[degree - 1 - i]));
    return sum;
}

/* The normal distribution function. In f32 its tail is 2^(n + r), within 2e-7, where the exponent
 * is a minimax polynomial on [0, 6], and 2^r another. From 6 on the tail rounds away beside 1/2. */
TW_INLINE vec vec_normal_cdf(vec x) {
#if TW_REAL_BITS == 32
    static const float log_tail[] = {-0.99999983F,  -1.15111472F,    -0.459120568F,  -0.0527903177F,
                                     0.0075254459F, -5.12511446e-4F, -2.4925962e-5F, 5.0059512e-6F};
    static const float power[] = {
        1, 0.693146967F, 0.240221196F, 0.0555071328F, 0.00967554672F, 0.00132764874F};
    const vec rounder = vec_splat(0x1.8p23F + 127), half = vec_splat(0.5F);
    const vec exponent = vec_polynomial(log_tail, 7, vec_min(vec_splat(6), vec_magnitude(x)));
    const vec rounded = exponent + rounder, r = exponent - (rounded - rounder);
    const vec rise = vec_fms(vec_polynomial(power, 5, r), (vec)((vec_bits)rounded << 23), half);
    return half + (vec)((vec_bits)rise ^ ((vec_bits)x & (vec_bits)vec_splat(-0.0F)));
#else
    for (int l = 0; l < LANES; l++)
        x[l] = erfc(-x[l] * M_SQRT1_2) / 2;
    return x;
#endif
}

TW_INLINE vec vec_activate(tw_activation activation, vec x) {
    /* (1 + tanh(u)) / 2 is logistic(2 u), where u = sqrt(2 / pi) (x + 0.044715 x^3). */
    const double slope = 2 * M_SQRT1_2 * M_2_SQRTPI;
    switch (activation) {
    case TW_GELU: return x * vec_normal_cdf(x);
    case TW_GELU_TANH:
        return x * vec_logistic(x * vec_fma(x * x, vec_splat((real)(0.044715 * slope)),
                                            vec_splat((real)slope)));
    case TW_SILU: return x * vec_logistic(x);
    default: return x;
    }
}

#endif
