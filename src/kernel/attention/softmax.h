/* The steps of a softmax on vectors, which block attention and graph attention share. */
#ifndef TW_KERNEL_ATTENTION_SOFTMAX_H
#define TW_KERNEL_ATTENTION_SOFTMAX_H

#include <float.h>

#include "kernel/epilogue/exp.h"

/* Scores below this weigh exactly nothing; -Inf is always among them. */
TW_INLINE vec negligible_below(vec greatest) {
    return vec_max(vec_splat(TW_BY_TYPE(-FLT_MAX, -DBL_MAX)), greatest + vec_splat(EXP_LEAST));
}

TW_INLINE vec weight_of(vec score, vec greatest, vec negligible) {
    return (vec)((vec_bits)vec_exp_below(score, greatest) & ~(vec_bits)(score < negligible));
}

/* 1 / total, or 0 for a total of 0. */
TW_INLINE vec share_of(vec total) {
    return (vec)((vec_bits)(vec_splat(1) / total) & (vec_bits)(total != vec_zero()));
}

TW_INLINE vec_bits lane_numbers(void) {
    vec_bits numbers = {0};
    TW_UNROLLED_FOR (l, LANES)
        numbers[l] = (unsigned)l;
    return numbers;
}

/* The greatest of the lanes, or their sum, in every lane. */
TW_INLINE vec across_lanes(vec x, bool greatest) {
    TW_UNROLLED_FOR (level, __builtin_ctz(LANES)) {
        vec other = x;
        TW_UNROLLED_FOR (l, LANES)
            other[l] = x[l ^ 1 << level];
        if (greatest)
            x = vec_max(other, x);
        else
            x += other;
    }
    return x;
}

#endif
