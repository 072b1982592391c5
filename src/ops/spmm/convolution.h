/* A convolution as an SpMM, whose B the packing kernel gathers from the image. */
#ifndef TW_OPS_SPMM_CONVOLUTION_H
#define TW_OPS_SPMM_CONVOLUTION_H

#include "tilewise.h"

/* Checks the geometry, if there is any, against a weight of so many columns. */
tw_status tw_check_convolution(const tw_layer_options *options, int64_t columns);

/* For checked options, tensors whose layouts are checked, and a plan that packs B. */
tw_status tw_convolve(const tw_plan *plan, const tw_layer_options *options, const tw_tensor *x,
                      const tw_tensor *y, const tw_epilogue *epilogue, const tw_run_options *run);

#endif
