/* Timing a product's schedules, on generated operands. */
#ifndef TW_SPARSE_PRODUCT_TRIAL_H
#define TW_SPARSE_PRODUCT_TRIAL_H

#include "sparse/product/schedule.h"

/* The shortest run of each of some schedules for one problem. They take turns, so that a machine's
 * slow moments fall on all alike. */
tw_status tw_time_products(tw_schedule *const *schedules, int count, double *seconds);

#endif
