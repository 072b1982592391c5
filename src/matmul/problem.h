/* Every product is brought to the form C[m, n] = A[m, k] B[k, n]: with the sparse operand on the
 * right it is the transposed problem, and a vector is one column. */
#ifndef TW_MATMUL_PROBLEM_H
#define TW_MATMUL_PROBLEM_H

#include "kernel/kernel.h"

typedef enum { TW_BY_ROWS, TW_BY_COLUMNS, TW_SCATTERED } tw_order;

/* With A's pattern, all that a plan depends on. It has no padding. */
typedef struct {
    int64_t m, k, n;
    tw_dtype dtype;
    tw_side side;
    tw_order b_order, c_order;
} tw_matmul_problem;

/* What one run works on. */
typedef struct {
    int64_t n;
    const char *b;
    char *c;
    int64_t b_row, b_column, c_row, c_column;
    tw_finish finish;
    bool plain;         /* the epilogue changes nothing */
    const char *values; /* A's, packed */
} tw_matmul_call;

/* Checks the types and shapes of B and C against a sparse operand of `rows` x `columns`, and fills
 * in the problem, and the call's operands. */
tw_status tw_pose_matmul(int64_t rows, int64_t columns, tw_side side, const tw_tensor *b,
                         const tw_tensor *c, tw_matmul_problem *problem, tw_matmul_call *call);

/* Checks the memory of a posed problem's operands, and fills in the call's epilogue. */
tw_status tw_bind_matmul(const tw_matmul_problem *problem, const tw_tensor *b, const tw_tensor *c,
                         const tw_epilogue *epilogue, tw_matmul_call *call);

#endif
