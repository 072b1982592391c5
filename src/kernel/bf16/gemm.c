/* GEMM on bf16 operands, in slabs whose vectors hold two columns each. */
#include "kernel/bf16/pairs.h"

#define vec_fma vec_dot_pairs /* in the register tile, which has no other arithmetic */
#include "kernel/dense/update.h"

extern const tw_dense_kernels TW_SYMBOL(tw_dense);

static void pack_slab(const tw_lanes *given, int64_t columns, char *slab) {
    const tw_lanes from = *given;
    int64_t j = 0;
    if (from.step == 2) {
        const tw_lanes pairs = {from.data, TW_F32, from.count, from.stride, REAL_BYTES, from.ahead};
        TW_SYMBOL(tw_dense).pack_slab(&pairs, columns / 2, slab);
        j = columns / 2 * 2;
    }
    for (; j < columns; j += 2) {
        const char *first = from.data + j * from.step;
        ((vec *)slab)[j / 2] = load_pairs(first, j + 1 < columns ? first + from.step : NULL,
                                          from.stride, (int)from.count);
    }
}

/* `depth` counts pairs. */
const tw_dense_kernels tw_dense_bf16 = {.pack_slab = pack_slab, .gemm_slabs = gemm_slabs};
