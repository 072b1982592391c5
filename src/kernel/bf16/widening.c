/* The twins of the kernels on pairs: the same bodies, on another multiply-add. */
#include "kernel/bf16/widening.h"

#include "kernel/bf16/pairs.h"

#define vec_dot_pairs vec_fma_pairs
#include "kernel/spmm/wide.h"

#include "kernel/sddmm/bodies.h"

/* Doubling drops the sign, and taking one away makes zero the greatest. */
static bool has_tiny(const void *first, int64_t rows, int64_t stride, int64_t columns) {
    enum { LEAST_EXPONENT = 127 - 56 };
    const __m512i ones = _mm512_set1_epi16(1);
    __m512i least = _mm512_set1_epi16(-1);
    for (int64_t i = 0; i < rows; i++) {
        const char *row = (const char *)first + i * stride;
        for (int64_t left = columns; left > 0; left -= VECTOR_ELEMENTS, row += VECTOR_BYTES) {
            const __m512i x =
                (__m512i)(TW_HOT(left >= VECTOR_ELEMENTS) ? vec_load(row)
                                                          : vec_load_bf16_part(row, (int)left));
            least = _mm512_min_epu16(least, _mm512_sub_epi16(_mm512_add_epi16(x, x), ones));
        }
    }
    return _mm512_cmplt_epu16_mask(least, _mm512_set1_epi16((LEAST_EXPONENT << 8) - 1));
}

#define SWEEP(name, height, most, least_side) WIDE_SWEEP(name, dense, height, most)
EACH_BF16_TILE(SWEEP)

static void multiply(const tw_kernel *kernel, const tw_spmm_args *args) {
#define RUN(name, height, most, least_side)                                                        \
    if (kernel->rows == (height))                                                                  \
        sweep_##name(args);
    EACH_BF16_TILE(RUN)
}

static void sample(const tw_kernel *kernel, const tw_sddmm_args *args) {
    if (kernel->format == TW_FORMAT_direct)
        sample_rows(args);
    else if (kernel->rows == MOST_TILE_VECTORS * PIECES)
        sample_groups(args, MOST_TILE_VECTORS);
    else
        sample_groups(args, 2);
}

const tw_widening_kernels tw_widening_bf16 = {has_tiny, multiply, sample, &tw_dense_widening};
