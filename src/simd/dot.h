/* The vocabulary of the int8 kernels, whose vectors hold 32-bit *words* of four bytes. They travel
 * as `vec`, so that the f32 kernel bodies serve. The build may enable a dot-product instruction.
 *
 *   vec_dot(a, b, sums)   adds to each word of `sums` the four products of a's signed bytes and
 *                         b's, modulo 2^32
 *   vec_interleave(x)     within each 16 bytes, word i of x[q] gets byte 4 q + i of the four x
 *
 * B's bytes stand for 0 to 255, and are stored less DOT_OFFSET: they are signed if it is 128. With
 * DOT_COMPLEMENTS, a negative byte of `a` also adds itself. A dot product takes about as long as
 * DOT_COST FMAs. */
#ifndef TW_SIMD_DOT_H
#define TW_SIMD_DOT_H

#include "simd/simd.h"

typedef int8_t vec_i8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vec_i16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vec_i32 __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64
typedef __m512i vec_int;
#define X86(name) _mm512_##name
#elif VECTOR_BYTES == 32
typedef __m256i vec_int;
#define X86(name) _mm256_##name
#endif

#if defined(X86) && (defined(__AVX512VNNI__) || defined(__AVXVNNI__))
enum { DOT_OFFSET = 0, DOT_COMPLEMENTS = false, DOT_COST = 1 };

/* With the intrinsic, GCC copies each accumulator twice a step. */
TW_INLINE vec vec_dot(vec a, vec b, vec sums) {
#if VECTOR_BYTES == 64
    __asm__("vpdpbusd %1, %2, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sums) : "x"(a), "x"(b));
#endif
    return sums;
}

#elif defined(X86)
enum { DOT_OFFSET = 128, DOT_COMPLEMENTS = true, DOT_COST = 3 };

/* vpmaddubsw adds pairs of products in 16 bits, and saturates. Magnitudes of at most 128 times
 * signed bytes just fit. The sign moves to b as a complement, since -128 has no negative: for a
 * negative a, |a| * ~b = a * b + a. */
TW_INLINE vec vec_dot(vec a, vec b, vec sums) {
    const vec_i8 complemented = (vec_i8)b ^ (vec_i8)((vec_i8)a < 0);
    const vec_int pairs = X86(maddubs_epi16)(X86(abs_epi8)((vec_int)a), (vec_int)complemented);
    return vec_keep((vec)((vec_bits)sums + (vec_bits)X86(madd_epi16)(pairs, X86(set1_epi16)(1))));
}

#elif defined(VECTOR_IS_NEON) && defined(__ARM_FEATURE_DOTPROD)
enum { DOT_OFFSET = 128, DOT_COMPLEMENTS = false, DOT_COST = 1 };

TW_INLINE vec vec_dot(vec a, vec b, vec sums) {
    return (vec)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
}

#elif defined(VECTOR_IS_NEON)
enum { DOT_OFFSET = 128, DOT_COMPLEMENTS = false, DOT_COST = 6 };

TW_INLINE vec vec_dot(vec a, vec b, vec sums) {
    const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
    const int16x8_t high = vmull_high_s8((int8x16_t)a, (int8x16_t)b);
    return (vec)((vec_bits)sums + (vec_bits)vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)));
}

#else
enum { DOT_OFFSET = 0, DOT_COMPLEMENTS = false, DOT_COST = 8 };

TW_INLINE vec_bits sum_halves(vec_i16 x) {
    return (vec_bits)(((vec_i32)((vec_bits)x << 16) >> 16) + ((vec_i32)x >> 16));
}

/* One product fits in 16 bits. */
TW_INLINE vec vec_dot(vec a, vec b, vec sums) {
    const vec_i16 low = ((vec_i16)((vec_u16)a << 8) >> 8) * (vec_i16)((vec_u16)b & 255);
    const vec_i16 high = ((vec_i16)a >> 8) * (vec_i16)((vec_u16)b >> 8);
    return (vec)((vec_bits)sums + sum_halves(low) + sum_halves(high));
}
#endif

/* The low or the high halves of each 16 bytes of x and y, in turns of one byte or of two. */
#ifdef X86
#define ZIP(bits, half, x, y) (vec) X86(unpack##half##_epi##bits)((vec_int)(x), (vec_int)(y))
#else
#define ZIP_8_lo 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_8_hi 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define ZIP_16_lo 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_16_hi 4, 12, 5, 13, 6, 14, 7, 15
#ifdef __clang__
#define SHUFFLE(type, x, y, ...) __builtin_shufflevector((type)(x), (type)(y), __VA_ARGS__)
#else
#define SHUFFLE(type, x, y, ...) __builtin_shuffle((type)(x), (type)(y), (type){__VA_ARGS__})
#endif
#define ZIP(bits, half, x, y) (vec) SHUFFLE(vec_i##bits, x, y, ZIP_##bits##_##half)
#endif

TW_INLINE void vec_interleave(vec x[4]) {
    const vec low[] = {ZIP(8, lo, x[0], x[1]), ZIP(8, lo, x[2], x[3])};
    const vec high[] = {ZIP(8, hi, x[0], x[1]), ZIP(8, hi, x[2], x[3])};
    x[0] = ZIP(16, lo, low[0], low[1]);
    x[1] = ZIP(16, hi, low[0], low[1]);
    x[2] = ZIP(16, lo, high[0], high[1]);
    x[3] = ZIP(16, hi, high[0], high[1]);
}

#undef X86
#undef ZIP

#endif
