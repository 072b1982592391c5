/* The dot-product instruction reads subnormal factors and sums as zeros. So each kernel on pairs
 * has a twin, for the same operands, that widens them in registers and uses two FMAs. It takes over
 * where a factor is *tiny*: not zero, and below 2^-56. The products of all others are multiples of
 * 2^-126, so no sum of them is subnormal. */
#ifndef TW_KERNEL_BF16_WIDENING_H
#define TW_KERNEL_BF16_WIDENING_H

#include "kernel/dense/dense.h"
#include "kernel/stream.h"

typedef struct {
    /* In `rows` contiguous rows of bf16, which are `stride` bytes apart. */
    bool (*has_tiny)(const void *first, int64_t rows, int64_t stride, int64_t columns);
    void (*spmm)(const tw_kernel *kernel, const tw_spmm_args *args);
    void (*sddmm)(const tw_kernel *kernel, const tw_sddmm_args *args);
    const tw_dense_kernels *dense;
} tw_widening_kernels;

/* NULL unless the kernel is one on pairs. */
const tw_widening_kernels *tw_widening_for(const tw_kernel *kernel);

#endif
