/* Sparse x dense, as the planner knows it. */
#ifndef TW_MATMUL_OPERATION_H
#define TW_MATMUL_OPERATION_H

#include "matmul/product.h"

extern const tw_product tw_matmul_product;

#endif
