/* The cost model of SpMM and SDDMM: work, cycles and memory footprint. The search applies it to
 * estimated work, and a schedule's tasks to exact counts. */
#ifndef TW_SPARSE_PRODUCT_COST_H
#define TW_SPARSE_PRODUCT_COST_H

#include "plan/schedule.h"
#include "sparse/layout.h"
#include "sparse/product/problem.h"

typedef struct tw_product tw_product;
typedef struct tw_product_schedule tw_product_schedule;

typedef struct {
    const tw_product *product;
    const tw_product_problem *problem;
    const tw_analysis *analysis;
    const tw_target *target;
    double most_bytes; /* that a tile may hold */
    int threads;       /* that may build a schedule; 0: all */
} tw_product_model;

/* One part's work on a slice of `columns`. */
typedef struct {
    const tw_config *config;
    const tw_work *work;
    int64_t columns, slice; /* in its pass */
    bool first_pass;
} tw_product_task;

/* Cycles, by what they are spent on. */
typedef struct {
    double fetch_b, fetch_values, kernel, clear, place; /* in the multiply stage */
    double exchange_partials, add_partials, barriers;
} tw_breakdown;

/* Bytes. */
typedef struct {
    double held, scratch, exchanged;
} tw_footprint;

/* In both SpMM and SDDMM, entry (i, j) touches row j of B and row i of another dense operand. They
 * share the search, the packed A and the loops, and differ in what this table holds. */
struct tw_product {
    tw_operation operation;
    bool sampled; /* SDDMM: each slice gives partials of every entry, combined after all passes */
    /* Whether there is a combine stage. `layout` is NULL in an estimate. */
    bool (*combines)(const tw_product_model *model, const tw_config *config,
                     const tw_layout *layout);
    tw_footprint (*multiply_footprint)(const tw_product_model *model, const tw_product_task *task);
    tw_footprint (*combine_footprint)(const tw_product_model *model, const tw_product_task *task);
    tw_breakdown (*combine_cost)(const tw_product_model *model, const tw_product_task *task);
    tw_status (*finalize)(tw_product_schedule *s); /* sets its scratch, and plans its child */
    /* For timing: one run on B, the other dense operand, and A's packed values or the results. */
    tw_status (*run_trial)(const tw_product_schedule *s, const tw_tensor *b, const tw_tensor *other,
                           char *values);
};

/* work.c. The busiest part's work is estimated in two steps: its extent, which depends only on
 * `parts` and `k_split`, and then the rest. */
tw_work tw_estimate_extent(const tw_analysis *analysis, const tw_config *config);
tw_work tw_estimate_work(const tw_analysis *analysis, const tw_config *config, tw_work extent);
tw_work tw_count_work(const tw_layout *layout, int64_t part);
double tw_stream_bytes(const tw_config *config, const tw_work *work);

/* cost.c */
tw_cycles tw_cycles_of(const tw_breakdown *cost);
void tw_add_cost(tw_breakdown *sum, const tw_breakdown *cost, double times);
tw_product_task tw_widest_task(const tw_product_model *model, const tw_config *config,
                               const tw_work *work);
/* If the kernel's instructions alone pass `limit`, the rest may be left out. */
tw_breakdown tw_multiply_cost(const tw_product_model *model, const tw_product_task *task,
                              double limit);
/* For `sums` results of `terms` partial results in all, `foreign` of which other tiles hold. */
tw_breakdown tw_combine_cost(const tw_product_model *model, double sums, double terms,
                             double foreign);
/* NULL where the target has no figures for the kernel. */
const tw_kernel_figures *tw_figures_for(const tw_product_model *model);

/* core_cost.c. Instructions, and the traffic through any caches. */
tw_breakdown tw_core_cost(const tw_product_model *model, const tw_product_task *task, double limit);

/* footprint.c. What both operations need for A's stream and for B, and in the combine stage. */
tw_footprint tw_band_footprint(const tw_product_model *model, const tw_product_task *task);
tw_footprint tw_combine_footprint(const tw_product_model *model, double sums, double terms,
                                  double foreign, int64_t scratch_bytes);
/* The bytes of a part in a scratchpad: its indices alone, and with its values. */
double tw_offset_bytes(double block_rows, double blocks);
double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks);
/* The most that a tile holds in either stage. */
double tw_peak_bytes(const tw_product_model *model, const tw_config *config, const tw_work *work);
/* Above 1 if that exceeds a tile's memory, or a band exceeds the reach of the kernel's offsets. */
double tw_overfill(const tw_product_model *model, const tw_config *config, const tw_work *work);
/* Raises the passes to the fewest in which the work fits, or else to the most there can be. */
void tw_fit_passes(const tw_product_model *model, tw_config *config, const tw_work *work);

/* A count for a schedule. Nothing that fits a tile comes near the cap. */
static inline int64_t tw_whole_bytes(double bytes) {
    return (int64_t)fmin(bytes, 0x1p40);
}

#endif
