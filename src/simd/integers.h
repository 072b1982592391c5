/* Integer instructions of x86-64 that GCC does not find from generic vector code: the lesser or the
 * greater of two lanes, and the load that widens bf16. */
#ifndef TW_SIMD_INTEGERS_H
#define TW_SIMD_INTEGERS_H

#include "simd/simd.h"
#include "tilewise.h"

#if VECTOR_BYTES >= 32
#if VECTOR_BYTES == 64
#define X86(name) (vec) _mm512_##name((__m512i)x, (__m512i)y)
#else
#define X86(name) (vec) _mm256_##name((__m256i)x, (__m256i)y)
#endif
#define EXTREME(name, lanes)                                                                       \
    case name: return least ? X86(min_##lanes) : X86(max_##lanes);

TW_INLINE bool has_integer_extremes(tw_dtype dtype) {
    return VECTOR_BYTES == 64 || (dtype != TW_I64 && dtype != TW_U64);
}

TW_INLINE vec vec_integer_extreme(tw_dtype dtype, bool least, vec x, vec y) {
    switch (dtype) {
        EXTREME(TW_I8, epi8)
        EXTREME(TW_U8, epu8)
        EXTREME(TW_I16, epi16)
        EXTREME(TW_U16, epu16)
        EXTREME(TW_I32, epi32)
        EXTREME(TW_U32, epu32)
#if VECTOR_BYTES == 64
        EXTREME(TW_I64, epi64)
        EXTREME(TW_U64, epu64)
#endif
    default: return x;
    }
}

#if TW_REAL_BITS == 32
TW_INLINE vec vec_load_bf16(const void *p) {
#if VECTOR_BYTES == 64
    return (vec)((vec_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)) << 16);
#else
    return (vec)((vec_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(p)) << 16);
#endif
}
#endif
#undef EXTREME
#undef X86
#endif

#endif
