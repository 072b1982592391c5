/* What spmm/wide.h does otherwise when its lanes are words of four bytes. */
#ifndef TW_KERNEL_INT8_WORDS_H
#define TW_KERNEL_INT8_WORDS_H

#include "kernel/int8/int8.h"
#include "simd/dot.h"

/* The row's scale comes first, so that nothing overflows on the way to a finite result. */
TW_INLINE void rescale_row(const tw_rescale *by, int64_t row, int vectors, vec *sums) {
    const tw_int8_row own = by->rows[row];
    TW_UNROLLED_FOR (v, vectors) {
        const vec_bits exact = (vec_bits)sums[v] - (DOT_COMPLEMENTS ? (uint32_t)own.excess : 0) -
                               (vec_bits)vec_load(&by->zeros[v * LANES]) * (uint32_t)own.sum;
        sums[v] = __builtin_convertvector((vec_i32)exact, vec) * vec_splat(own.scale) *
                  vec_load(&by->scales[v * LANES]);
    }
}

#endif
