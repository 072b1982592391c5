/* Flush-to-zero round some kernels. Intel's cores take a microcode assist, of over a hundred
 * cycles, for each product with a subnormal operand or result. Off x86-64 this does nothing. */
#ifndef TW_SIMD_SUBNORMALS_H
#define TW_SIMD_SUBNORMALS_H

#include <stdbool.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Start from zeros, and end with flushing off. */
typedef struct {
    bool on;
    unsigned changed; /* the bits of the caller's mode that were set for it */
} tw_flushing;

/* Sets FTZ and DAZ, or puts them back as they were; exception flags stay raised. A change drains
 * the pipeline, but asking for the present state is free. */
static inline void tw_flush_subnormals(tw_flushing *state, bool on) {
#ifdef __x86_64__
    enum { FTZ_AND_DAZ = 0x8040 };
    if (on != state->on) {
        const unsigned mode = _mm_getcsr();
        state->changed = on ? ~mode & FTZ_AND_DAZ : state->changed;
        _mm_setcsr(mode ^ state->changed);
    }
#endif
    state->on = on;
}

#endif
