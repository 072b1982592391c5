/* Dense x dense = sparse, as the planner knows it. */
#ifndef TW_SDDMM_OPERATION_H
#define TW_SDDMM_OPERATION_H

#include "matmul/product.h"

extern const tw_product tw_sddmm_product;

#endif
