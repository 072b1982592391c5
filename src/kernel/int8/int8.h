/* Quantized products. Row i of A is scale[i] times int8 values, and column j of B is scale[j] times
 * bytes less a zero point. The microkernels are spmm/wide.h's, with a dot product of four bytes in
 * place of the FMA. Their sums are exact, so every kernel and every blocking gives the same bits.
 *
 * This folder is compiled once for each instruction set and dot-product extension. */
#ifndef TW_KERNEL_INT8_INT8_H
#define TW_KERNEL_INT8_INT8_H

#include "kernel/stream.h"

enum {
    TW_DOT_TERMS = 4,
    TW_MOST_INT32_TERMS = INT32_MAX / (128 * 255), /* in a sum that is sure to fit */
    TW_MOST_INT8_STRIP = 64,                       /* columns */
};

/* A row's exact product with a column is its accumulator - excess - zero * sum. */
typedef struct {
    float scale;
    int32_t sum;    /* of its values */
    int32_t excess; /* that of the negative ones, where the kernels complement; otherwise 0 */
} tw_int8_row;

/* What turns a block's accumulators into floats: from its first row, and the panel's first column.
 */
struct tw_rescale {
    const tw_int8_row *rows;
    const float *scales;
    const int32_t *zeros; /* as the bytes are stored */
};

/* Up to one strip of B in f32, with contiguous rows. */
typedef struct {
    const char *data;
    int64_t row_stride, columns;
} tw_float_strip;

/* Of a strip's columns. The range starts from zeros, and so holds 0, which is then exact. */
typedef struct {
    _Alignas(64) float low[TW_MOST_INT8_STRIP], high[TW_MOST_INT8_STRIP];
    float inverse[TW_MOST_INT8_STRIP], zero[TW_MOST_INT8_STRIP]; /* byte = x * inverse + zero */
} tw_column_ranges;

/* Quantizes the listed rows of a strip, four at a time, `count` being a multiple of four. With a
 * run of 4 each four give one packed row of words, and with a run of 1 a row of bytes each. */
typedef struct {
    tw_float_strip from;
    const int32_t *rows;
    int64_t count;
    const tw_column_ranges *ranges;
    int run;
    char *to;
    int64_t to_row;
} tw_quantize_args;

struct tw_int8_set {
    const char *name;
    tw_features features;
    int offset, cost; /* DOT_OFFSET, DOT_COST and DOT_COMPLEMENTS: see simd/dot.h */
    bool complements;
    const tw_kernel *const *spmm; /* ends with NULL */
    void (*extend_ranges)(const tw_float_strip *from, int64_t rows, tw_column_ranges *ranges);
    /* Fills in the rest of `ranges`, and whole vectors of a tw_rescale's arrays. A column with Inf
     * or NaN gets NaN for its scale. */
    void (*choose_scales)(tw_column_ranges *ranges, int64_t columns, float *scales, int32_t *zeros);
    void (*quantize)(const tw_quantize_args *args);
};

#endif
