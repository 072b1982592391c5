/* Type conversion: strided elements of any float type to a contiguous row, and accumulators back to
 * any float type. The compiler vectorises these loops. */
#ifndef TW_KERNEL_PACK_CONVERT_H
#define TW_KERNEL_PACK_CONVERT_H

#include "base/sizes.h"
#include "simd/simd.h"
#include "tensor/element.h"

TW_INLINE void widen_each(const char *restrict from, tw_dtype given, int64_t stride, int64_t count,
                          char *restrict to) {
    for (int64_t i = 0; i < count; i++) {
        const char *element = from + i * stride;
        ((real *)to)[i] = given == TW_F64 ? (real)tw_get_real(element, given, 0)
                                          : (real)tw_get_float(element, given);
    }
}

TW_INLINE void widen_from(const char *from, tw_dtype given, int64_t size, int64_t stride,
                          int64_t count, char *to) {
    if (stride == size)
        widen_each(from, given, size, count, to);
    else if (given == REAL_DTYPE && stride == 2 * size) /* these become shuffles */
        widen_each(from, given, 2 * size, count, to);
    else if (given == REAL_DTYPE && stride == 3 * size)
        widen_each(from, given, 3 * size, count, to);
    else if (given == REAL_DTYPE && stride == 4 * size)
        widen_each(from, given, 4 * size, count, to);
    else
        widen_each(from, given, stride, count, to);
}

static inline void widen_to_reals(const char *from, tw_dtype given, int64_t stride, int64_t count,
                                  char *to) {
#ifdef VECTOR_HAS_F16
    for (; given == TW_F16 && stride == 2 && count >= LANES;
         count -= LANES, from += VECTOR_BYTES / 2, to += VECTOR_BYTES)
        vec_store(to, vec_load_f16(from));
    while (given == TW_F16 && count >= LANES) { /* gathered first, so as to convert in vectors */
        uint16_t halves[32 * LANES];
        const int64_t some = tw_min(count - count % LANES, TW_COUNT_OF(halves));
        for (int64_t i = 0; i < some; i++, from += stride)
            memcpy(&halves[i], from, sizeof *halves);
        for (int64_t i = 0; i < some; i += LANES, count -= LANES, to += VECTOR_BYTES)
            vec_store(to, vec_load_f16(&halves[i]));
    }
#endif
    switch (given) {
    case TW_F64: widen_from(from, TW_F64, 8, stride, count, to); break;
    case TW_F16: widen_from(from, TW_F16, 2, stride, count, to); break;
    case TW_BF16: widen_from(from, TW_BF16, 2, stride, count, to); break;
    default: widen_from(from, TW_F32, 4, stride, count, to);
    }
}

/* To nearest, and to even on a tie. A NaN keeps a bit of its fraction. */
TW_INLINE uint16_t bf16_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)((x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) >> 16);
}

static inline void round_reals(const char *restrict from, int64_t count, char *restrict to,
                               tw_dtype wanted, int64_t stride) {
    const real *x = (const real *)from;
    int64_t i = 0;
#ifdef VECTOR_HAS_F16
    for (; wanted == TW_F16 && stride == 2 && i + LANES <= count; i += LANES)
        vec_store_f16(to + 2 * i, vec_load(&x[i]));
#endif
    if (TW_BY_TYPE(true, false) && wanted == TW_BF16 && stride == 2)
        for (; i < count; i++)
            memcpy(to + 2 * i, &(uint16_t){bf16_of((float)x[i])}, 2);
    else if (wanted == REAL_DTYPE && stride == REAL_BYTES)
        memcpy(to, from, (size_t)(count * REAL_BYTES));
    else
        for (; i < count; i++)
            tw_set_real(to + i * stride, wanted, 0, x[i]);
}

#endif
