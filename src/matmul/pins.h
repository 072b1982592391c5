/* What a caller has fixed, checked. */
#ifndef TW_MATMUL_PINS_H
#define TW_MATMUL_PINS_H

#include "matmul/problem.h"
#include "target/target.h"

/* Zeros leave a choice open. It has no padding. */
typedef struct {
    tw_kernel_name kernel;
    int64_t n_split, k_split, bands, passes, panel, block_rows, side;
    int64_t keep_order;
    int64_t strips, parts; /* a tw_strips; and how many the caller's partition has */
    double memory_proportion;
} tw_pins;

/* The same strips as a transpose has them. */
static inline tw_strips tw_turn_strips(tw_strips strips, bool turned) {
    return !turned                      ? strips
           : strips == TW_ROW_STRIPS    ? TW_COLUMN_STRIPS
           : strips == TW_COLUMN_STRIPS ? TW_ROW_STRIPS
                                        : strips;
}

static inline bool tw_pins_strips(const tw_pins *pins) {
    return pins->strips == TW_ROW_STRIPS || pins->strips == TW_COLUMN_STRIPS;
}

/* Also settles the problem's type of partials. */
tw_status tw_take_pins(const tw_matmul_options *options, bool sampled, const tw_target *target,
                       tw_matmul_problem *problem, tw_pins *pins);

/* Whether a kernel has the pinned name, or that for its first words. */
bool tw_is_pinned_kernel(const tw_pins *pins, const tw_kernel *kernel);

/* The bytes that a plan may put on a tile. */
double tw_most_bytes(const tw_pins *pins, const tw_target *target);

/* For when no candidate meets the pins, and when none fits a tile: the nearest needs `bytes`. */
tw_status tw_refuse_pins(const tw_pins *pins);
tw_status tw_refuse_size(const tw_pins *pins, const tw_target *target, double bytes);

#endif
