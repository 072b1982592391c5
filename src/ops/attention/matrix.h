/* How the tasks of attention see their operands. */
#ifndef TW_OPS_ATTENTION_MATRIX_H
#define TW_OPS_ATTENTION_MATRIX_H

#include "tensor/tensor.h"

/* One item of an operand. */
typedef struct {
    char *data;
    tw_dtype dtype;
    int64_t row, column, rows, depth;
} matrix;

static inline matrix item_of(const tw_tensor *tensor, int64_t item) {
    if (!tensor || !tensor->rank)
        return (matrix){0};
    const int length = tensor->rank - 2;
    return (matrix){tw_item_at(tensor, item),    tensor->dtype,         tensor->strides[length],
                    tensor->strides[length + 1], tensor->shape[length], tensor->shape[length + 1]};
}

#endif
