/* The epilogue on a vector of accumulators, for the kernels that write C. */
#ifndef TW_KERNEL_EPILOGUE_APPLY_H
#define TW_KERNEL_EPILOGUE_APPLY_H

#include "kernel/epilogue/epilogue.h"
#include "simd/simd.h"

/* A tw_epilogue_args in the kernel's type. */
typedef struct {
    real alpha, beta, min, max;
    const char *bias;
    int64_t bias_stride;
} real_epilogue;

TW_INLINE real_epilogue load_epilogue(const tw_epilogue_args *e) {
    if (!e)
        return (real_epilogue){1, 0, (real)-INFINITY, (real)INFINITY, NULL, 0};
    return (real_epilogue){(real)e->alpha, (real)e->beta, (real)e->min,
                           (real)e->max,   e->bias,       e->bias_stride};
}

TW_INLINE vec bias_of_row(const real_epilogue *f, int64_t row) {
    return f->bias ? vec_splat(real_load(f->bias + row * f->bias_stride)) : vec_zero();
}

/* Writes up to `count` elements of C, which lie `stride` apart. */
TW_INLINE void apply_epilogue(const real_epilogue *f, vec sum, vec bias, char *c, int64_t stride,
                              int64_t count) {
    vec x = vec_fma(vec_splat(f->alpha), sum, bias);
    if (f->beta != 0)
        x = vec_fma(vec_splat(f->beta), vec_load_strided(c, stride, count), x);
    vec_store_strided(c, stride, count, vec_min(vec_splat(f->max), vec_max(vec_splat(f->min), x)));
}

#endif
