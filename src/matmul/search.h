/* The search for the cheapest way to cut a product. */
#ifndef TW_MATMUL_SEARCH_H
#define TW_MATMUL_SEARCH_H

#include "matmul/cost.h"

/* What the caller has fixed; zeros leave the choice open. It has no padding. */
typedef struct {
    tw_kernel_name kernel;
    int64_t n_split, bands, panel, block_rows;
} tw_pins;

tw_status tw_take_pins(const tw_matmul_options *options, const tw_matmul_problem *problem,
                       tw_pins *pins);

/* Lays out the cheapest choice that fits the pins and the bound on a plan's size. `layout` starts
 * from zeros. Clear it whether or not this fails. */
tw_status tw_search(const tw_matmul_model *model, const tw_pins *pins, tw_layout *layout);

#endif
