/* Canonical order: columns ascend within each row, without duplicates. */
#ifndef TW_FORMAT_CANONICAL_H
#define TW_FORMAT_CANONICAL_H

#include "format/sparse.h"

/* Sorts the rows of a matrix that is not yet shared, and sums duplicates in f64 in their order. */
tw_status tw_make_canonical(tw_csr *csr);

#endif
