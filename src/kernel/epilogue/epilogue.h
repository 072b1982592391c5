/* The epilogue, the kernel that applies it while storing a block of accumulators to C, and the
 * kernel that normalises columns. */
#ifndef TW_KERNEL_EPILOGUE_EPILOGUE_H
#define TW_KERNEL_EPILOGUE_EPILOGUE_H

#include <stdbool.h>

#include "tilewise.h"

/* An operand with an element for each of C's, in C's type. A vector along the rows has no column
 * stride. */
typedef struct {
    const char *data; /* NULL: there is none */
    int64_t row, column;
} tw_epilogue_operand;

static inline tw_epilogue_operand tw_operand_at(tw_epilogue_operand x, int64_t row,
                                                int64_t column) {
    if (x.data)
        x.data += row * x.row + column * x.column;
    return x;
}

/* c = clamp(activation(alpha * scale * accumulator + bias + beta * c + residual)) * gate. With
 * beta = 0, c is not read. Microkernels apply only alpha, beta, the bias and the clamp: the rest
 * would multiply their code, and is left to the store kernel. */
typedef struct {
    double alpha, beta, min, max;
    const char *bias; /* of row 0, or NULL */
    int64_t bias_stride;
    tw_epilogue_operand scale, residual, gate;
    tw_activation activation;
} tw_epilogue_args;

static inline bool tw_needs_store_kernel(const tw_epilogue_args *e) {
    return e->scale.data || e->residual.data || e->gate.data || e->activation;
}

/* The same epilogue for the part of C that begins at (row, column). */
static inline tw_epilogue_args tw_epilogue_at(const tw_epilogue_args *epilogue, int64_t row,
                                              int64_t column) {
    tw_epilogue_args moved = *epilogue;
    if (moved.bias)
        moved.bias += row * moved.bias_stride;
    moved.scale = tw_operand_at(moved.scale, row, 0);
    moved.residual = tw_operand_at(moved.residual, row, column);
    moved.gate = tw_operand_at(moved.gate, row, column);
    return moved;
}

typedef struct {
    const char *accumulators;
    int64_t accumulator_row, rows, columns;
    char *c;
    tw_dtype dtype; /* of C and the epilogue's operands */
    int64_t c_row, c_column;
    const tw_epilogue_args *epilogue; /* NULL: a plain copy */
} tw_store_args;

typedef void tw_store_kernel(const tw_store_args *args);

/* Each column of X is normalised over its rows, into Y, which may be X. */
typedef struct {
    tw_epilogue_operand x, weight, bias;
    char *y;
    int64_t y_row, y_column, rows, columns;
    tw_dtype dtype; /* of them all */
    bool centred;   /* layer norm, or else RMS norm */
    double epsilon;
} tw_norm_args;

typedef void tw_norm_kernel(const tw_norm_args *args);

#endif
