/* One reduction, validated and with its types chosen, and its epilogue. */
#ifndef TW_OPS_REDUCE_PROBLEM_H
#define TW_OPS_REDUCE_PROBLEM_H

#include "kernel/reduce/reduce.h"

/* With any placements, all that a plan depends on. It has no padding. */
typedef struct {
    tw_reduce_op op;
    tw_dtype input, output;
    tw_dtype working;  /* of the kernels: f32, f64, an integer or bool */
    tw_dtype partials; /* between stages */
    int32_t update;
    int32_t rank, out_rank;
    uint64_t axes;
    double scale; /* the neutral one if there is none */
    int64_t terms, outputs;
    struct {
        int64_t length, stride, out_stride;
    } axis[TW_MAX_RANK];
} tw_reduce_problem;

static inline size_t tw_problem_bytes(const tw_reduce_problem *problem) {
    return offsetof(tw_reduce_problem, axis) + (size_t)problem->rank * sizeof problem->axis[0];
}

static inline bool tw_is_reduced(const tw_reduce_problem *problem, int axis) {
    return problem->axes >> axis & 1;
}

/* The first of x's axes along which its elements are adjacent, or -1. */
int tw_contiguous_axis(const tw_reduce_problem *problem);

/* Where one of x's axes is among out's, or -1. */
int tw_out_axis(const tw_reduce_problem *problem, int axis);

/* The i-th of a caller's array, whose structs state their own size. */
tw_status tw_reduction_at(const tw_reduction *reductions, int64_t i, tw_reduction *reduction);

tw_status tw_check_reduce_op(tw_reduce_op op);
tw_status tw_check_reduction(const tw_reduction *reduction, tw_reduce_problem *problem);

/* Refuses tensors whose types, shapes or strides are not the problem's. */
tw_status tw_check_same_layout(const tw_reduce_problem *problem, const tw_tensor *x,
                               const tw_tensor *out);

/* The kernels' operation on the input, and on partial results. */
tw_reduce_op tw_local_op(const tw_reduce_problem *problem);
tw_reduce_op tw_combine_op(const tw_reduce_problem *problem);

/* From a row of states to the output: the mean's division or the logarithm, then scale, update and
 * the conversion. It may overwrite the states. */
void tw_reduce_epilogue(const tw_reduce_problem *problem, tw_isa isa, char *state, int64_t plane,
                        int64_t count, char *out, int64_t stride);

#endif
