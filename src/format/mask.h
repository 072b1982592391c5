/* Masks: tensors of bools whose last two axes have an element for each block. */
#ifndef TW_FORMAT_MASK_H
#define TW_FORMAT_MASK_H

#include "format/pattern.h"

tw_status tw_check_mask(const tw_tensor *mask, const char *name, int64_t rows, int64_t columns,
                        int64_t block_rows, int64_t block_columns);

#endif
