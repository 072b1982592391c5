/* The epilogue, and the kernel that applies it while storing a block of accumulators to C. */
#ifndef TW_KERNEL_EPILOGUE_EPILOGUE_H
#define TW_KERNEL_EPILOGUE_EPILOGUE_H

#include "tilewise.h"

/* c = clamp(alpha * accumulator + bias + beta * c). With beta = 0, c is not read. */
typedef struct {
    double alpha, beta, min, max;
    const char *bias; /* of row 0, or NULL */
    int64_t bias_stride;
} tw_epilogue_args;

/* The same epilogue for the rows from `row` on. */
static inline tw_epilogue_args tw_epilogue_at(const tw_epilogue_args *epilogue, int64_t row) {
    tw_epilogue_args moved = *epilogue;
    if (moved.bias)
        moved.bias += row * moved.bias_stride;
    return moved;
}

typedef struct {
    const char *accumulators;
    int64_t accumulator_row, rows, columns;
    char *c;
    tw_dtype dtype; /* of C and the bias */
    int64_t c_row, c_column;
    const tw_epilogue_args *epilogue; /* NULL: a plain copy */
} tw_store_args;

typedef void tw_store_kernel(const tw_store_args *args);

#endif
