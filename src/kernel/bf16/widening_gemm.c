/* The twin of the GEMM on pairs: see widening.h. */
#include "kernel/bf16/pairs.h"

#define vec_fma vec_fma_pairs
#include "kernel/dense/update.h"

const tw_dense_kernels tw_dense_widening = {.gemm_slabs = gemm_slabs};
