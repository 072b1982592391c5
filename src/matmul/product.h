/* The planner serves two products over a pattern: sparse x dense, and dense x dense = sparse, which
 * is *sampled*. Both meet each entry (i, j) with row j of B and row i of a second dense operand,
 * which one writes and the other reads. So they share the search, the deal, the layout and the
 * loops over bands, and differ in what this table holds. */
#ifndef TW_MATMUL_PRODUCT_H
#define TW_MATMUL_PRODUCT_H

#include "matmul/problem.h"
#include "matmul/work.h"
#include "plan/schedule.h"

typedef struct tw_product tw_product;

typedef struct {
    const tw_product *product;
    const tw_matmul_problem *problem;
    const tw_survey *survey;
    const tw_target *target;
    double most_bytes; /* that a tile may hold */
} tw_matmul_model;

/* One part's work on a slice of `columns`. */
typedef struct {
    const tw_choice *choice;
    const tw_work *work;
    int64_t columns, slice; /* in its pass */
    bool first_pass;
} tw_matmul_task;

/* Cycles, by what they are spent on. */
typedef struct {
    double fetch_b, fetch_values, kernel, clear, place; /* in multiplying */
    double exchange_partials, add_partials, barriers;
} tw_breakdown;

/* Bytes. */
typedef struct {
    double held, scratch, exchanged;
} tw_room;

typedef struct tw_matmul_schedule tw_matmul_schedule;

struct tw_product {
    tw_operation operation;
    /* Its slices each give partial results of every entry, which are added once, after all passes.
     */
    bool sampled;
    /* Whether such a choice has partial results to add. `layout` is NULL in an estimate. */
    bool (*adds)(const tw_matmul_model *model, const tw_choice *choice, const tw_layout *layout);
    tw_room (*room_to_multiply)(const tw_matmul_model *model, const tw_matmul_task *task);
    tw_room (*room_to_add)(const tw_matmul_model *model, const tw_matmul_task *task);
    tw_breakdown (*price_adding)(const tw_matmul_model *model, const tw_matmul_task *task);
    /* Gives a drafted schedule its scratch and shared bytes. */
    tw_status (*equip)(tw_matmul_schedule *s);
    /* For timing: the bytes of values that a run reads, or writes. */
    int64_t (*value_bytes)(const tw_matmul_schedule *s);
};

#endif
