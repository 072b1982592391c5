/* The epilogue on a vector of sums, for the kernels that write C. */
#ifndef TW_KERNEL_BODY_FINISH_H
#define TW_KERNEL_BODY_FINISH_H

#include "kernel/kernel.h"
#include "simd/simd.h"

/* A tw_finish in the kernel's type. */
typedef struct {
    real alpha, beta, min, max;
    const char *bias;
    int64_t bias_stride;
} finisher;

TW_INLINE finisher finisher_for(const tw_finish *finish) {
    if (!finish)
        return (finisher){1, 0, (real)-INFINITY, (real)INFINITY, NULL, 0};
    return (finisher){(real)finish->alpha, (real)finish->beta, (real)finish->min,
                      (real)finish->max,   finish->bias,       finish->bias_stride};
}

TW_INLINE vec bias_of_row(const finisher *f, int64_t row) {
    return f->bias ? vec_splat(real_load(f->bias + row * f->bias_stride)) : vec_zero();
}

/* Finishes up to `count` elements of C, which lie `stride` apart. */
TW_INLINE void finish_vector(const finisher *f, vec sum, vec bias, char *c, int64_t stride,
                             int64_t count) {
    vec x = vec_fma(vec_splat(f->alpha), sum, bias);
    if (f->beta != 0)
        x = vec_fma(vec_splat(f->beta), vec_load_strided(c, stride, count), x);
    vec_store_strided(c, stride, count, vec_min(vec_splat(f->max), vec_max(vec_splat(f->min), x)));
}

#endif
