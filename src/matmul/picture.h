/* A product's pattern, above the picture of its stages. */
#ifndef TW_MATMUL_PICTURE_H
#define TW_MATMUL_PICTURE_H

#include "matmul/draft.h"

bool tw_draw_pattern(FILE *svg, const tw_plan *plan);

#endif
