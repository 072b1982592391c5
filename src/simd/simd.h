/* The vector vocabulary that kernel bodies are written in.
 *
 * The build compiles each body once for every instruction set (TW_SIMD_HEADER, TW_SIMD_NAME) and
 * type (TW_REAL_BITS). `vec` is a compiler vector of LANES `real`s, so + - * and [] work on it.
 * Each instruction set's header adds VECTOR_BYTES, VECTOR_REGISTERS and:
 *
 *   vec_splat(x)                       x in every lane
 *   vec_fma(a, b, c), vec_fms          c + a * b, c - a * b
 *   vec_sqrt(x)                        correctly rounded
 *   vec_max(limit, x), vec_min         a NaN in x comes through
 *   vec_load_part(p, n)                lanes below n <= LANES, and zeros; reads nothing else
 *   vec_store_part(p, n, x)            likewise
 *   vec_load_masked(p, bits)           lanes whose bit is set, and zeros; reads nothing else
 *   vec_load_transposed(rows, at, t)   t[i][j] = element i of the vector at rows[j] + at
 *
 * and, where vectors have at most 32 bytes:
 *
 *   vec_gather(from, width)            `width` lanes, of 4 to 16 bytes in all, from each from[i]
 *
 * Some sets also have, and say so with VECTOR_HAS_F16, _PICK, _QUARTERS and _STREAM:
 *
 *   vec_load_f16(p), vec_store_f16(p, x)     LANES halves, for f32 only
 *   vec_pick(window, vectors, bytes)         lane i is element bytes[i] of 2 or 4 vectors in memory
 *   vec_load_quarters(p, n)                  1 or 2 quarters of a vector, and zeros
 *   vec_stream(p, x), vec_end_streams()      an aligned store past the caches; and their fence
 *
 * No other address needs alignment.
 */
#ifndef TW_SIMD_SIMD_H
#define TW_SIMD_SIMD_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Shapes become constants through TW_INLINE. TW_UNROLLED_FOR is for loops over registers: arrays of
 * `vec` stay out of memory only if these vanish. Instrumenting all the copies, for a sanitizer or
 * for coverage, would take many minutes. */
#if defined TW_INSTRUMENTED || defined __SANITIZE_ADDRESS__
#define TW_INLINE static inline
#define TW_UNROLL
#else
#define TW_INLINE static inline __attribute__((always_inline))
#define TW_UNROLL _Pragma("GCC unroll 32")
#endif
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared */
#define TW_UNROLLED_FOR(i, count) TW_UNROLL for (int i = 0; (i) < (count); (i)++)

/* Hides where a pointer came from. The compiler then addresses through it with plain displacements,
 * which stay fused with their FMA on Intel's cores, where a base plus an index does not. */
#define TW_SETTLE(pointer) __asm__("" : "+r"(pointer))

/* Keeps loads in the order written. GCC would reverse a tree's, and prefetchers lose the stream. */
#define TW_IN_ORDER() __asm__ volatile("" ::: "memory")

/* For an inner loop's condition. GCC takes a loop to run a few times, and would spill what it needs
 * in favour of the code around it. */
#define TW_HOT(condition) __builtin_expect_with_probability(condition, 1, 0.995)

#if TW_REAL_BITS == 32
typedef float real;
#define TW_BY_TYPE(f32, f64) f32
#else
typedef double real;
#define TW_BY_TYPE(f32, f64) f64
#endif

#define REAL_DTYPE TW_BY_TYPE(TW_F32, TW_F64)
#define REAL_BYTES ((int64_t)sizeof(real))
#define LANES (VECTOR_BYTES / (TW_REAL_BITS / 8))

/* TW_SYMBOL(tw_pack) is tw_pack_avx2_f32, and so on. */
#define TW_JOIN(name, isa, bits) name##_##isa##_f##bits
#define TW_JOIN_EXPANDED(name, isa, bits) TW_JOIN(name, isa, bits)
#define TW_SYMBOL(name) TW_JOIN_EXPANDED(name, TW_SIMD_NAME, TW_REAL_BITS)

TW_INLINE real real_load(const void *p) {
    real x;
    memcpy(&x, p, sizeof x);
    return x;
}

#include TW_SIMD_HEADER

/* A vector's bits, lane by lane. Comparisons give all ones or all zeros. */
typedef TW_BY_TYPE(uint32_t, uint64_t) vec_bits __attribute__((vector_size(VECTOR_BYTES)));

/* Keeps a loaded vector in a register, where GCC would load it again for each use. */
TW_INLINE vec vec_keep(vec x) {
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

TW_INLINE vec vec_zero(void) {
    return (vec){0};
}

TW_INLINE vec vec_load(const void *p) {
    typedef vec unaligned __attribute__((aligned(1), may_alias));
    return *(const unaligned *)p;
}

TW_INLINE void vec_store(void *p, vec x) {
    typedef vec unaligned __attribute__((aligned(1), may_alias));
    *(unaligned *)p = x;
}

/* The first `count` lanes, where count > 0 may exceed LANES. */
TW_INLINE vec vec_load_up_to(const void *p, int64_t count) {
    return count >= LANES ? vec_load(p) : vec_load_part(p, (int)count);
}

TW_INLINE void vec_store_up_to(void *p, int64_t count, vec x) {
    if (count >= LANES)
        vec_store(p, x);
    else
        vec_store_part(p, (int)count, x);
}

/* Likewise for elements `stride` bytes apart. */
TW_INLINE vec vec_load_strided(const char *p, int64_t stride, int64_t count) {
    if (stride == REAL_BYTES)
        return vec_load_up_to(p, count);
    vec x = vec_zero();
    for (int i = 0; i < LANES && i < count; i++)
        x[i] = real_load(p + i * stride);
    return x;
}

TW_INLINE void vec_store_strided(char *p, int64_t stride, int64_t count, vec x) {
    if (stride == REAL_BYTES) {
        vec_store_up_to(p, count, x);
        return;
    }
    for (int i = 0; i < LANES && i < count; i++)
        memcpy(p + i * stride, &(real){x[i]}, sizeof(real));
}

#endif
