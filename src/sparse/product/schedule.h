/* The schedule of an SpMM or an SDDMM: a configuration, its packed A, and its tasks. */
#ifndef TW_SPARSE_PRODUCT_SCHEDULE_H
#define TW_SPARSE_PRODUCT_SCHEDULE_H

#include "sparse/product/constraints.h"
#include "sparse/product/cost.h"

/* Limits on the search. The first keeps the unpacked kernels' bits: each element of C is one chain
 * of FMAs, in the order of A's columns. The second rules out clustering the rows. The third asks
 * for a plan for any width: see config.h. */
enum { TW_SUMS_IN_ORDER = 1, TW_ROWS_IN_ORDER = 2, TW_ANY_WIDTH = 4 };

/* With the pattern and the target, all that shapes a schedule. It has no padding. */
typedef struct {
    tw_product_problem problem;
    tw_constraints constraints;
    int64_t transposed; /* A is the transpose of the caller's matrix; only strips care */
    int64_t limits;     /* of the bits above */
} tw_product_key;

struct tw_product_schedule {
    tw_schedule schedule;
    const tw_product *product;
    tw_product_key key;
    tw_layout layout;
    int64_t entries, side; /* the matrix's: a layout may count runs */
    bool combines;
    bool stores_in_place; /* SDDMM: see ops/sddmm/task.h */
    bool may_cluster;     /* clustering its rows may repay the effort */
    int64_t slot_bytes;   /* from one partial of a result to the next */
    tw_breakdown cost;    /* of the slowest tile in each stage */
};

static inline const tw_product_schedule *tw_as_product(const tw_schedule *schedule) {
    return (const tw_product_schedule *)schedule;
}

/* build.c. `*out` is NULL if the kernel's indices cannot reach across a band, and after a failure.
 */
tw_status tw_build_product(const tw_product_model *model, const tw_product_key *key,
                           const tw_config *config, tw_product_schedule **out);
void tw_clear_product(tw_schedule *schedule);

/* trial.c. The shortest run of each of some schedules for one problem. Their runs are interleaved,
 * so that noise affects all alike. */
tw_status tw_time_products(tw_schedule *const *schedules, int count, double *seconds);

/* report.c and picture.c */
json_t *tw_describe_product(const tw_schedule *schedule);
extern const char tw_product_config_keys[];
json_t *tw_describe_config(const tw_config *config, const tw_breakdown *cost, bool transposed);
bool tw_draw_pattern(FILE *svg, const tw_plan *plan);

#endif
