/* This folder has the kernels for bf16 operands on a CPU with AVX-512 BF16. They are the f32 bodies
 * with a pair of terms in each lane, so operands are never widened. Accumulators and results are
 * f32, and a pair moves like one f32, so the f32 kernels also store and transpose for these. */
#ifndef TW_KERNEL_BF16_PAIRS_H
#define TW_KERNEL_BF16_PAIRS_H

#include "kernel/describe.h"
#include "simd/bf16.h"

tw_pack_kernel TW_SYMBOL(tw_pack);
tw_store_kernel TW_SYMBOL(tw_store);
extern const tw_kernel_set tw_set_bf16_spmm, tw_set_bf16_sddmm;
extern const tw_dense_kernels tw_dense_bf16, tw_dense_widening;

/* As vec_dot_pairs, and in its order, but subnormal numbers count. */
TW_INLINE vec vec_fma_pairs(vec a, vec b, vec sums) {
    const vec_bits x = (vec_bits)a, y = (vec_bits)b;
    sums = vec_fma((vec)(x & 0xffff0000), (vec)(y & 0xffff0000), sums);
    return vec_fma((vec)(x << 16), (vec)(y << 16), sums);
}

/* SpMM's register tiles: a name, the rows, the vectors, and the least height of A's blocks. */
#define EACH_BF16_TILE(X) X(blocks_4, 4, 6, 4) X(dense_6, 6, 4, 0) X(blocks_8, 8, 3, 8)

/* The pairs of `count` <= LANES elements from each of two lines. Without `second`, zeros. */
TW_INLINE vec load_pairs(const char *first, const char *second, int64_t stride, int count) {
    return vec_pair_up(vec_load_bf16_strided(first, stride, count),
                       second ? vec_load_bf16_strided(second, stride, count) : vec_zero());
}

#define BF16_KERNEL(its_set, its_terms, name, packed, height, ...)                                 \
    static const tw_kernel name = {.set = &(its_set),                                              \
                                   .features = TW_NEEDS_avx512bf16,                                \
                                   .types = {TW_BF16, TW_BF16, TW_F32, TW_F32},                    \
                                   .format = TW_FORMAT_##packed,                                   \
                                   .run = 1,                                                       \
                                   .terms = (its_terms),                                           \
                                   .rows = (height),                                               \
                                   __VA_ARGS__}

#endif
