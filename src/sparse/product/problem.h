/* SpMM and SDDMM as one problem. SpMM is C[m, n] = A[m, k] B[k, n] for each item of a batch: with
 * the sparse operand on the right it is the transposed problem, and a vector is one column. SDDMM
 * has Y's transpose for B and the depth for n, and reads a row of X where SpMM writes one of C.
 *
 * A batch's columns are one range, in which each item is rounded up to whole grains. Slices are cut
 * from it as a task runs, so one schedule serves any number of columns. */
#ifndef TW_SPARSE_PRODUCT_PROBLEM_H
#define TW_SPARSE_PRODUCT_PROBLEM_H

#include "sparse/config.h"

typedef enum { TW_BY_ROWS, TW_BY_COLUMNS, TW_SCATTERED } tw_order;

static inline tw_order tw_order_of(int64_t row_stride, int64_t column_stride, tw_dtype dtype) {
    const int64_t element = (int64_t)tw_dtype_size(dtype);
    return column_stride == element ? TW_BY_ROWS
           : row_stride == element  ? TW_BY_COLUMNS
                                    : TW_SCATTERED;
}

/* Whether a product runs on A's int8 values, and whether a row's sum may then pass int32. */
typedef enum { TW_NO_INT8, TW_INT8, TW_INT8_LONG } tw_int8_use;

/* With A's pattern, all that a plan depends on. It has no padding. */
typedef struct {
    int64_t m, k, n, batch;
    tw_dtype input, output;
    tw_dtype partials; /* what passes between tiles */
    tw_side side;
    tw_order b_order, c_order; /* the latter is X's in SDDMM */
    tw_int8_use int8;
    int32_t bf16; /* whether kernels may take both factors in that type */
} tw_product_problem;

/* The kernels' type. */
static inline tw_dtype tw_working_type(const tw_product_problem *p) {
    return p->input == TW_F64 || p->output == TW_F64 || p->partials == TW_F64 ? TW_F64 : TW_F32;
}

/* B in one run. Each operation's call begins with this. Batch axes that continue the columns in
 * memory count as columns. */
typedef struct {
    int64_t n, batch;
    const tw_tensor *b;
    int batch_rank;
    int64_t b_row, b_column;
    const tw_patches *patches; /* of a convolution, whose `b` only leads to each image */
    int64_t first, columns;    /* the range of the batch's columns that this run takes */
    bool cold;                 /* A's values, and so probably B, come from memory */
} tw_product_call;

/* Of an item, in a tensor with B's batch axes. */
static inline int64_t tw_item_offset(const tw_product_call *call, const tw_tensor *tensor,
                                     int64_t item) {
    int64_t offset = 0;
    for (int axis = call->batch_rank - 1; item > 0; item /= tensor->shape[axis--])
        offset += item % tensor->shape[axis] * tensor->strides[axis];
    return offset;
}

static inline int64_t tw_batch_columns(int64_t grain, int64_t n, int64_t batch) {
    return batch == 1 ? n : batch * tw_round_up(n, grain);
}

/* Slices are numbered through all the passes. */
static inline int64_t tw_slice_begin(const tw_config *config, int64_t columns, int64_t slice) {
    const int64_t slices = config->passes * config->n_split;
    return slice == 0        ? 0
           : slice == slices ? columns
                             : tw_cut(columns, config->grain, slices, slice);
}

/* Items' padding included. */
static inline int64_t tw_widest_slice(const tw_config *config, const tw_product_problem *problem) {
    const int64_t columns = tw_batch_columns(config->grain, problem->n, problem->batch);
    return tw_min(columns, config->grain * tw_ceil_div(tw_ceil_div(columns, config->grain),
                                                       config->passes * config->n_split));
}

/* Calls that plan for themselves round their width: wide ones to their four leading bits. */
static inline int64_t tw_planned_width(int64_t n) {
    enum { EXACT = 64, LEADING_BITS = 4, WIDEST = 1 << 16 };
    if (n <= EXACT || n >= WIDEST)
        return tw_min(n, WIDEST);
    return tw_round_up(n, 1 << (64 - __builtin_clzll((uint64_t)n) - LEADING_BITS));
}

#endif
