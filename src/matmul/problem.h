/* Every product is brought to the form C[m, n] = A[m, k] B[k, n], for each item of a batch: with
 * the sparse operand on the right it is the transposed problem, and a vector is one column. */
#ifndef TW_MATMUL_PROBLEM_H
#define TW_MATMUL_PROBLEM_H

#include "base/sizes.h"
#include "kernel/kernel.h"

typedef enum { TW_BY_ROWS, TW_BY_COLUMNS, TW_SCATTERED } tw_order;

/* With A's pattern, all that a plan depends on. It has no padding. */
typedef struct {
    int64_t m, k, n, batch;
    tw_dtype input, output;
    tw_dtype partials; /* what passes between tiles */
    tw_side side;
    tw_order b_order, c_order;
} tw_matmul_problem;

/* The kernels' type. */
static inline tw_dtype tw_working_type(const tw_matmul_problem *problem) {
    return problem->input == TW_F64 || problem->output == TW_F64 || problem->partials == TW_F64
               ? TW_F64
               : TW_F32;
}

/* What one run works on. Axes of the batch that go on where the columns end count as columns. */
typedef struct {
    int64_t n, batch;
    const tw_tensor *b, *c;
    int batch_rank;
    int64_t b_row, b_column, c_row, c_column;
    tw_finish finish;
    bool plain;             /* the epilogue changes nothing */
    char *values;           /* A's, packed; or a sampled product's results */
    int64_t first, columns; /* those of the batch that this run takes: see panels.h */
} tw_matmul_call;

/* Checks the types and shapes of B and C against a sparse operand of `rows` x `columns`, and fills
 * in the problem, and the call's operands. */
tw_status tw_pose_matmul(int64_t rows, int64_t columns, tw_side side, const tw_tensor *b,
                         const tw_tensor *c, tw_matmul_problem *problem, tw_matmul_call *call);

/* The length of one matrix of a posed B along the dimension that is not summed. */
static inline int64_t tw_free_length(const tw_tensor *b, tw_side side) {
    return b->rank < 2 ? 1 : b->shape[b->rank - (side == TW_LEFT ? 1 : 2)];
}

/* Checks the memory of a posed problem's operands, and fills in the call's epilogue. */
tw_status tw_bind_matmul(const tw_matmul_problem *problem, const tw_epilogue *epilogue,
                         tw_matmul_call *call);

#endif
