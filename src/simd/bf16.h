/* AVX-512 BF16, whose lanes hold *pairs* of bf16. They travel as `vec`, so that the f32 kernel
 * bodies serve. */
#ifndef TW_SIMD_BF16_H
#define TW_SIMD_BF16_H

#include "simd/simd.h"

/* Two FMAs in f32 for each lane, one for each half of a's and b's pairs. Subnormal operands and
 * sums count as zeros. With the intrinsic, GCC copies each accumulator twice a step. */
TW_INLINE vec vec_dot_pairs(vec a, vec b, vec sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "vm"(b));
    return sums;
}

/* `count` <= 2 LANES elements, and zeros. It reads nothing else. */
TW_INLINE vec vec_load_bf16_part(const void *p, int count) {
    return (vec)_mm512_maskz_loadu_epi16((__mmask32)((UINT64_C(1) << count) - 1), p);
}

/* Lane i pairs element i of `low` with element i of `high`. */
TW_INLINE vec vec_pair_up(vec low, vec high) {
    const __m512i from =
        _mm512_add_epi32(_mm512_set1_epi32(32 << 16),
                         _mm512_mullo_epi32(_mm512_set1_epi32(0x10001),
                                            _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
                                                              12, 13, 14, 15)));
    return (vec)_mm512_permutex2var_epi16((__m512i)low, from, (__m512i)high);
}

/* `count` <= LANES elements that are `stride` bytes apart, and zeros. */
TW_INLINE vec vec_load_bf16_strided(const char *p, int64_t stride, int count) {
    if (stride == 2)
        return vec_load_bf16_part(p, count);
    uint16_t elements[2 * LANES] = {0};
    for (int i = 0; i < count; i++)
        memcpy(&elements[i], p + i * stride, 2);
    return vec_load(elements);
}

#endif
