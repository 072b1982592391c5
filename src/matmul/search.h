/* The ways to cut a product, each with its estimated cost. */
#ifndef TW_MATMUL_SEARCH_H
#define TW_MATMUL_SEARCH_H

#include "matmul/cost.h"
#include "matmul/pins.h"

enum { TW_WIDEST_PANEL_BYTES = 2048 }; /* bounds the scratch, whatever n is */

typedef struct {
    tw_choice choice;
    tw_breakdown cost;
    double cycles, peak_bytes, overfill;
    int kernel;                     /* its place in the table */
    double counted_cycles, seconds; /* 0 until it is drafted, and timed */
} tw_candidate;

typedef struct {
    const tw_matmul_model *model;
    const tw_pins *pins;
    double most_plan_bytes;
    uint64_t banned; /* bit i: kernel i of the table */
    double slack; /* candidates that cost this many times the best so far are not worth keeping */
} tw_search;

/* Appends the candidates: those that fit, cheapest first, and then the others, nearest first. */
tw_status tw_find_candidates(const tw_search *search, tw_array *candidates);

/* Whether such kernels are considered at all. */
bool tw_is_eligible(const tw_matmul_model *model, const tw_pins *pins, const tw_kernel *kernel);

#endif
