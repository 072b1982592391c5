/* Enumerates a product's configurations, and proposes each with its estimated cost. */
#ifndef TW_SPARSE_PRODUCT_SEARCH_H
#define TW_SPARSE_PRODUCT_SEARCH_H

#include "plan/planner.h"
#include "sparse/product/constraints.h"
#include "sparse/product/cost.h"

enum { TW_WIDEST_PANEL_BYTES = 2048 }; /* bounds the scratch, whatever n is */

typedef struct {
    tw_candidate candidate;
    tw_config config;
    tw_breakdown cost;
    int kernel; /* its place in the table */
} tw_product_candidate;

static inline const tw_config *tw_config_of(const tw_candidate *candidate) {
    return &((const tw_product_candidate *)candidate)->config;
}

typedef struct {
    const tw_product_model *model;
    const tw_constraints *constraints;
    const tw_array *excluded; /* of kernels */
    tw_strips strips;         /* 0: ranges of whole rows, and split-K */
    bool in_order;            /* see TW_SUMS_IN_ORDER */
    bool any_width;
} tw_product_search;

tw_status tw_propose_configs(tw_planner *p, const tw_product_search *search);

/* Whether a kernel is considered at all. */
bool tw_is_eligible(const tw_product_model *model, const tw_constraints *constraints,
                    const tw_kernel *kernel);

/* A total order, with fewer tiles first. */
int tw_compare_configs(const tw_candidate *a, const tw_candidate *b);

/* The text of a finding, in TW_FINDING_TEXT_BYTES. */
void tw_name_config(const tw_candidate *candidate, char *text);

#endif
