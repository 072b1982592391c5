/* Vectors of the caller's elements, in any float type and at any stride. The general case is a
 * call: inlined at every use, it takes minutes to compile. */
#ifndef TW_KERNEL_EPILOGUE_ACCESS_H
#define TW_KERNEL_EPILOGUE_ACCESS_H

#include "base/sizes.h"
#include "kernel/pack/convert.h"

__attribute__((noinline)) static vec load_scattered(const char *from, tw_dtype dtype,
                                                    int64_t stride, int64_t count) {
    if (dtype == REAL_DTYPE)
        return vec_load_strided(from, stride, count);
    real lanes[LANES] = {0};
    widen_to_reals(from, dtype, stride, tw_min(count, LANES), (char *)lanes);
    return vec_load(lanes);
}

__attribute__((noinline)) static void store_scattered(char *to, tw_dtype dtype, int64_t stride,
                                                      int64_t count, vec x) {
    if (dtype == REAL_DTYPE)
        vec_store_strided(to, stride, count, x);
    else
        round_reals((const char *)&x, tw_min(count, LANES), to, dtype, stride);
}

/* Up to `count` elements; the other lanes are zeros. */
TW_INLINE vec load_elements(const char *from, tw_dtype dtype, int64_t stride, int64_t count) {
    if (TW_HOT(dtype == REAL_DTYPE && stride == REAL_BYTES))
        return vec_load_up_to(from, count);
    return load_scattered(from, dtype, stride, count);
}

TW_INLINE void store_elements(char *to, tw_dtype dtype, int64_t stride, int64_t count, vec x) {
    if (TW_HOT(dtype == REAL_DTYPE && stride == REAL_BYTES))
        vec_store_up_to(to, count, x);
    else
        store_scattered(to, dtype, stride, count, x);
}

#endif
