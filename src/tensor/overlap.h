/* The overlap check for many tensors: none may share memory with one that is written. */
#ifndef TW_TENSOR_OVERLAP_H
#define TW_TENSOR_OVERLAP_H

#include "tensor/tensor.h"

typedef struct {
    const tw_tensor *tensor;
    bool written;
    tw_span span; /* scratch for the check */
} tw_access;

/* Sorts `accesses` in place. */
tw_status tw_check_overlaps(tw_access *accesses, int64_t count);

#endif
