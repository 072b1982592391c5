/* The options that a caller has fixed, checked. */
#ifndef TW_SPARSE_PRODUCT_CONSTRAINTS_H
#define TW_SPARSE_PRODUCT_CONSTRAINTS_H

#include "sparse/product/problem.h"
#include "target/target.h"

/* Zeros leave a choice open. It has no padding, and stored findings hold a checksum of
 * its bytes, so its layout is part of their format. */
typedef struct {
    tw_kernel_name kernel;
    int64_t n_split, k_split, bands, passes, panel, block_rows, side;
    int64_t keep_order;
    int64_t strips, parts; /* a tw_strips; and how many the caller's partition has */
    double memory_proportion;
} tw_constraints;

/* The same strips as a transpose has them. */
static inline tw_strips tw_transpose_strips(tw_strips strips, bool transposed) {
    return !transposed                  ? strips
           : strips == TW_ROW_STRIPS    ? TW_COLUMN_STRIPS
           : strips == TW_COLUMN_STRIPS ? TW_ROW_STRIPS
                                        : strips;
}

static inline bool tw_requires_strips(const tw_constraints *constraints) {
    return constraints->strips == TW_ROW_STRIPS || constraints->strips == TW_COLUMN_STRIPS;
}

/* Also settles the problem's type of partials. */
tw_status tw_take_constraints(const tw_matmul_options *options, bool sampled,
                              const tw_target *target, tw_product_problem *problem,
                              tw_constraints *constraints);

static inline tw_kernel_query tw_kernels_for(const tw_target *target, const tw_product_problem *p,
                                             bool sampled) {
    if (p->int8)
        return (tw_kernel_query){target->features, TW_I8, TW_U8, false};
    const bool bf16 = p->bf16 && tw_working_type(p) == TW_F32;
    const tw_dtype dtype = bf16 ? TW_BF16 : tw_working_type(p);
    return (tw_kernel_query){target->features, dtype, dtype, sampled};
}

/* Whether a kernel has the required name, or that for its first words. */
bool tw_allows_kernel(const tw_constraints *constraints, const tw_kernel *kernel);

/* The bytes that a plan may put on a tile. */
double tw_most_bytes(const tw_constraints *constraints, const tw_target *target);

/* For when no candidate meets the constraints, and when none fits a tile: the nearest needs
 * `bytes`. */
tw_status tw_refuse_constraints(const tw_constraints *constraints);
tw_status tw_refuse_size(const tw_constraints *constraints, const tw_target *target, double bytes);

#endif
