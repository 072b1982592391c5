/* Checks on strided views. */
#ifndef TW_TENSOR_TENSOR_H
#define TW_TENSOR_TENSOR_H

#include <stdbool.h>

#include "base/status.h"

/* A known type, a rank within the limit, and a shape and strides whose extent fits in 63 bits. */
tw_status tw_check_layout(const tw_tensor *tensor, const char *name);

/* A valid layout, with data unless the tensor is empty. */
tw_status tw_check_input(const tw_tensor *tensor, const char *name);

/* A valid input whose elements do not overlap each other. */
tw_status tw_check_output(const tw_tensor *tensor, const char *name);

bool tw_has_shape(const tw_tensor *tensor, int rank, const int64_t *shape);

/* From a checked tensor's lowest byte to its highest. */
typedef struct {
    uintptr_t first;
    uint64_t bytes;
} tw_span;

/* Ignores the axes whose strides are multiples of `period`, unless that is 0. */
tw_span tw_span_of(const tw_tensor *tensor, int64_t period);

/* Refuses checked tensors that may share a byte. Ranges of columns in one array do not. */
tw_status tw_check_apart(const tw_tensor *output, const char *output_name, const tw_tensor *input,
                         const char *input_name);

tw_status tw_check_float(tw_dtype dtype, const char *name);

/* The tensor must have been checked. */
int64_t tw_tensor_elements(const tw_tensor *tensor);

/* A checked tensor as lines along its last axis, in row-major order. A scalar is one line. */
typedef struct {
    int64_t count, length, stride;
} tw_lines;
tw_lines tw_lines_of(const tw_tensor *tensor);
char *tw_line_at(const tw_tensor *tensor, int64_t line);

/* Where one matrix of a checked tensor's last two axes begins, in row-major order. */
char *tw_item_at(const tw_tensor *tensor, int64_t item);

/* An input whose first axis has `count` items; and one of those. */
tw_status tw_check_batch(const tw_tensor *tensor, const char *name, int64_t count);
tw_tensor tw_batch_item(const tw_tensor *tensor, int64_t item);

static inline char *tw_matrix_at(const tw_tensor *matrix, int64_t row, int64_t column) {
    return (char *)matrix->data + row * matrix->strides[0] + column * matrix->strides[1];
}

/* "(2, 3)", for messages. A long shape is cut short. */
typedef struct {
    char text[128];
} tw_shape_text;
tw_shape_text tw_show_shape(int rank, const int64_t *shape);

#endif
