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

/* The normal distribution function. In f32 its lower tail is the exponential of a minimax
 * polynomial on [0, 6], within 1e-7, and 0 beyond. */
TW_INLINE vec vec_normal_cdf(vec x) {
#if TW_REAL_BITS == 32
    static const float log_tail[] = {-0.693147034F,  -0.797893535F,  -0.318224639F,
                                     -0.036631109F,  0.00526864231F, -0.000388976869F,
                                     -7.0222858e-6F, 2.2996579e-6F};
    enum { DEGREE = sizeof log_tail / sizeof *log_tail - 1 };
    const vec reach = vec_splat(6), t = vec_min(reach, vec_magnitude(x));
    vec series = vec_splat(log_tail[DEGREE]);
    TW_UNROLLED_FOR (i, DEGREE)
        series = vec_fma(series, t, vec_splat(log_tail[DEGREE - 1 - i]));
    const vec tail = (vec)((vec_bits)(t < reach) & (vec_bits)vec_exp_below(series, vec_zero()));
    return vec_choose((vec_bits)(x < vec_zero()), tail, vec_splat(1) - tail);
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
