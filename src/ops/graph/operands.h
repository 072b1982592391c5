/* The dense operands of a call on a graph, as the rows that kernels take. One that has another type
 * than the arithmetic, or whose rows are not contiguous, goes through a copy of its own size. */
#ifndef TW_OPS_GRAPH_OPERANDS_H
#define TW_OPS_GRAPH_OPERANDS_H

#include "kernel/graph/graph.h"
#include "tensor/tensor.h"

enum { TW_MOST_OPERANDS = 11 };

typedef struct {
    const tw_tensor *tensor;
    const char *name;
    tw_rows *rows; /* to be filled in */
    bool written;
    bool one_row; /* the whole tensor is; otherwise its first axis counts rows */
    bool zeroed;  /* before it is written */
    void *copy;
} tw_operand;

/* Start from zeros. */
typedef struct {
    tw_operand list[TW_MOST_OPERANDS];
    int count;
    tw_dtype dtype; /* of the arithmetic */
} tw_operands;

/* Checks that it holds floats, lies apart from the others, and has the axes of `like` but for a
 * first one of `rows`. */
tw_status tw_add_operand(tw_operands *all, tw_operand operand, int64_t rows, const tw_tensor *like);

/* Fills in every operand's rows. */
tw_status tw_open_operands(tw_operands *all);

/* Frees the copies, after writing the results back if the call has succeeded. */
tw_status tw_close_operands(tw_operands *all, tw_status status);

#endif
