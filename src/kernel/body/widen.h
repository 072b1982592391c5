/* Elements of any type and stride, as a contiguous row of terms. The compiler vectorises these
 * loops. */
#ifndef TW_KERNEL_BODY_WIDEN_H
#define TW_KERNEL_BODY_WIDEN_H

#include "format/element.h"
#include "simd/simd.h"

TW_INLINE void widen_each(const char *restrict from, tw_dtype given, int64_t stride, int64_t count,
                          tw_dtype wanted, char *restrict to) {
    for (int64_t i = 0; i < count; i++) {
        const char *element = from + i * stride;
        const bool short_float = given == TW_F16 || given == TW_BF16 || given == TW_F32;
        if (wanted == TW_BOOL)
            ((uint8_t *)to)[i] = short_float ? tw_get_float(element, given) != 0
                                             : tw_get_number(element, given) != 0;
        else if (wanted == TW_I64)
            ((int64_t *)to)[i] = tw_get_integer(element, given);
        else
            ((real *)to)[i] = short_float ? (real)tw_get_float(element, given)
                                          : (real)tw_get_number(element, given);
    }
}

TW_INLINE void widen_from(const char *from, tw_dtype given, int64_t size, int64_t stride,
                          int64_t count, tw_dtype wanted, char *to) {
    if (wanted == TW_I64 && !tw_is_integer(given))
        return;
    if (stride == size)
        widen_each(from, given, size, count, wanted, to);
    else if (given == wanted && tw_is_real(given) && stride == 2 * size) /* these become shuffles */
        widen_each(from, given, 2 * size, count, wanted, to);
    else if (given == wanted && tw_is_real(given) && stride == 3 * size)
        widen_each(from, given, 3 * size, count, wanted, to);
    else if (given == wanted && tw_is_real(given) && stride == 4 * size)
        widen_each(from, given, 4 * size, count, wanted, to);
    else
        widen_each(from, given, stride, count, wanted, to);
}

TW_INLINE void widen(const char *from, tw_dtype given, int64_t stride, int64_t count,
                     tw_dtype wanted, char *to) {
    switch (given) {
    case TW_F32: widen_from(from, TW_F32, 4, stride, count, wanted, to); break;
    case TW_F64: widen_from(from, TW_F64, 8, stride, count, wanted, to); break;
    case TW_F16: widen_from(from, TW_F16, 2, stride, count, wanted, to); break;
    case TW_BF16: widen_from(from, TW_BF16, 2, stride, count, wanted, to); break;
    case TW_I32: widen_from(from, TW_I32, 4, stride, count, wanted, to); break;
    case TW_I64: widen_from(from, TW_I64, 8, stride, count, wanted, to); break;
    case TW_BOOL: widen_from(from, TW_BOOL, 1, stride, count, wanted, to); break;
    }
}

#endif
