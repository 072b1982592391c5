/* The prices of the kernels' instructions, in cycles: X(NAME, key in a target file, default). Each
 * list stands beside the kernels that it prices. The defaults are fitted to AVX-512 and AVX2 on an
 * Emerald Rapids server, and a target holds its own copy, which calibration refits. */
#ifndef TW_KERNEL_COSTS_H
#define TW_KERNEL_COSTS_H

#include "kernel/kernel.h"

/* clang-format off */
#define TW_KERNEL_COSTS(X)                                                                         \
    X(FMA,         "fma",         0.5)                                                             \
    X(FMA_LATENCY, "fma_latency", 4)                                                               \
    X(VECTOR_LOAD, "vector_load", 0.5)                                                             \
    X(SCALAR_LOAD, "scalar_load", 0.7)                                                             \
    X(INDEX_LOAD,  "index_load",  0.9) /* of up to eight bytes */                                  \
    X(HALF_VECTOR, "half_vector", 0.9) /* an instruction of half the width, as a share */          \
    TW_SPMM_COSTS(X) TW_SDDMM_COSTS(X) TW_PACK_COSTS(X)
/* clang-format on */

#endif
