/* The operands of one SpMM, checked. */
#ifndef TW_OPS_SPMM_CALL_H
#define TW_OPS_SPMM_CALL_H

#include "format/sparse.h"
#include "sparse/product/problem.h"

typedef struct {
    tw_product_call product;
    const tw_tensor *c;
    int64_t c_row, c_column;
    int row_axis, column_axis; /* whose strides those are */
    const tw_tensor *residual, *gate;
    tw_epilogue_args epilogue;
    tw_epilogue_args of_gates; /* if it is `gated` */
    tw_norm_args norm;         /* if it `normalises`, but for X and Y */
    bool normalises;
    bool gated;         /* A has two rows for each of C's: see tw_layer_options */
    bool plain;         /* the epilogue, the norm aside, changes nothing */
    const char *values; /* A's, packed */
    bool has_tiny;      /* among them */
} tw_spmm_call;

/* What a matrix offers on one side: its int8 values serve where its scales are the outputs'. */
static inline tw_int8_use tw_int8_use_of(const tw_sparse *a, tw_side side) {
    if (!a->csr->quantized || a->transposed != (side == TW_RIGHT))
        return TW_NO_INT8;
    return a->csr->longest_row > TW_MOST_INT32_TERMS ? TW_INT8_LONG : TW_INT8;
}

/* Checks the types and shapes of B and C against a sparse operand of `rows` x `columns`, and fills
 * in the problem and the call's operands. */
tw_status tw_check_spmm_shapes(int64_t rows, int64_t columns, tw_side side, tw_int8_use int8,
                               const tw_tensor *b, const tw_tensor *c, tw_product_problem *problem,
                               tw_spmm_call *call);

/* Then checks the operands' memory, and fills in the call's epilogue. A residual or a gate may
 * leave the call fewer columns, and a longer batch, than the problem has. */
tw_status tw_bind_spmm(const tw_product_problem *problem, const tw_epilogue *epilogue,
                       tw_spmm_call *call);

/* The epilogue for the part of C that begins at (row, column) of an item of the batch. */
static inline tw_epilogue_args tw_epilogue_for(const tw_spmm_call *call, int64_t item, int64_t row,
                                               int64_t column) {
    tw_epilogue_args e = tw_epilogue_at(&call->epilogue, row, column);
    if (e.residual.data)
        e.residual.data += tw_item_offset(&call->product, call->residual, item);
    if (e.gate.data)
        e.gate.data += tw_item_offset(&call->product, call->gate, item);
    return e;
}

/* Applies the epilogue's norm, if it has one, to the whole of a C that has been stored. */
tw_status tw_normalise_result(const tw_spmm_call *call, const tw_run_options *run);

/* The length of one matrix of a checked B along the dimension that is not summed. */
static inline int64_t tw_free_length(const tw_tensor *b, tw_side side) {
    return b->rank < 2 ? 1 : b->shape[b->rank - (side == TW_LEFT ? 1 : 2)];
}

#endif
