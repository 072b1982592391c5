/* Layer norm and RMS norm, as an operation and as the last step of an epilogue. */
#ifndef TW_OPS_NORM_NORM_H
#define TW_OPS_NORM_NORM_H

#include "kernel/epilogue/epilogue.h"

/* Checks a vector, which may be NULL, that goes with `length` outputs of a checked `output`. */
tw_status tw_take_vector(const tw_tensor *vector, const char *name, int64_t length,
                         const tw_tensor *output, tw_epilogue_operand *out);

/* Likewise a norm's options. It fills in all but X, Y and the number of columns. */
tw_status tw_take_norm(const tw_norm *norm, int64_t length, const tw_tensor *output,
                       tw_norm_args *out);

/* Along the last axis of checked tensors. */
tw_status tw_run_norm(const tw_tensor *x, const tw_tensor *y, const tw_norm_args *norm,
                      const tw_run_options *run);

#endif
