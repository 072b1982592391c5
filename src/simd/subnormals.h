/* Flush-to-zero round a kernel. Intel's cores take a microcode assist, of over a hundred cycles,
 * for each product with a subnormal operand or result. Elsewhere these do nothing. */
#ifndef TW_SIMD_SUBNORMALS_H
#define TW_SIMD_SUBNORMALS_H

#include <stdbool.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Sets FTZ and DAZ if `wanted`, and returns the bits that it changed. */
static inline unsigned tw_flush_subnormals(bool wanted) {
#ifdef __x86_64__
    enum { FTZ_AND_DAZ = 0x8040 };
    const unsigned mode = _mm_getcsr(), changed = wanted ? ~mode & FTZ_AND_DAZ : 0;
    if (changed)
        _mm_setcsr(mode | changed);
    return changed;
#else
    return (void)wanted, 0;
#endif
}

/* Exception flags that were raised meanwhile stay raised. */
static inline void tw_restore_subnormals(__attribute__((unused)) unsigned changed) {
#ifdef __x86_64__
    if (changed)
        _mm_setcsr(_mm_getcsr() & ~changed);
#endif
}

#endif
