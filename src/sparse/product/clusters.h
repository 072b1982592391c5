/* Row reordering for graphs: clusters of rows that use the same rows of B. */
#ifndef TW_SPARSE_PRODUCT_CLUSTERS_H
#define TW_SPARSE_PRODUCT_CLUSTERS_H

#include "sparse/product/schedule.h"

/* Whether a plan spends enough on fetching rows of B again to repay looking for a better order. */
bool tw_locality_may_pay(const tw_product_model *model, const tw_product_schedule *s);

/* The pattern with its rows in that order. Its `origins` are the entries' places in `pattern`, and
 * `*order` lists the rows. Both start as NULL, and stay so if the rows show no clusters. Release
 * them whether or not this fails. */
tw_status tw_order_rows(const tw_pattern *pattern, tw_pattern **ordered, int32_t **order);

#endif
