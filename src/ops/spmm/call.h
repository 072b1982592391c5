/* The operands of one SpMM, checked. */
#ifndef TW_OPS_SPMM_CALL_H
#define TW_OPS_SPMM_CALL_H

#include "sparse/product/problem.h"

typedef struct {
    tw_product_call product;
    const tw_tensor *c;
    int64_t c_row, c_column;
    tw_epilogue_args epilogue;
    bool plain;         /* the epilogue changes nothing */
    const char *values; /* A's, packed */
} tw_spmm_call;

/* Checks the types and shapes of B and C against a sparse operand of `rows` x `columns`, and fills
 * in the problem and the call's operands. */
tw_status tw_check_spmm_shapes(int64_t rows, int64_t columns, tw_side side, const tw_tensor *b,
                               const tw_tensor *c, tw_product_problem *problem, tw_spmm_call *call);

/* Then checks the operands' memory, and fills in the call's epilogue. */
tw_status tw_bind_spmm(const tw_product_problem *problem, const tw_epilogue *epilogue,
                       tw_spmm_call *call);

/* The length of one matrix of a checked B along the dimension that is not summed. */
static inline int64_t tw_free_length(const tw_tensor *b, tw_side side) {
    return b->rank < 2 ? 1 : b->shape[b->rank - (side == TW_LEFT ? 1 : 2)];
}

#endif
