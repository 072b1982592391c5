/* Row reordering for graphs: clusters of rows that use the same rows of B. */
#ifndef TW_SPARSE_PRODUCT_CLUSTERS_H
#define TW_SPARSE_PRODUCT_CLUSTERS_H

#include "sparse/product/schedule.h"

/* Whether a plan spends enough on fetching rows of B again to repay looking for a better order. */
bool tw_locality_may_pay(const tw_product_model *model, const tw_product_schedule *s);

/* About what finding the order would still cost. It is found once, and the pattern keeps it. */
double tw_ordering_cycles(const tw_pattern *pattern);

/* The pattern with its rows in that order. Its `origins` are the entries' places in `pattern`, and
 * `*rows` lends the order. Both start as NULL, and stay so if the rows show no clusters. Release
 * `*ordered` whether or not this fails. */
tw_status tw_order_rows(tw_pattern *pattern, tw_pattern **ordered, const int32_t **rows);

/* If a pattern and its transpose are alike, the order that either has serves both. */
void tw_share_row_order(tw_pattern *a, tw_pattern *b);

#endif
