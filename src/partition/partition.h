/* The pattern whose rows are the strips that a caller's matrix and options define. */
#ifndef TW_PARTITION_PARTITION_H
#define TW_PARTITION_PARTITION_H

#include "format/pattern.h"

typedef struct {
    tw_partition_options options;
    tw_pattern *strips; /* a row for each; the caller releases it */
} tw_strip_view;

tw_status tw_open_strips(const tw_sparse *a, const tw_partition_options *options, tw_strip_view *s);

#endif
