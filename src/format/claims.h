/* That none of many tensors overlaps one that is written, without comparing every pair. */
#ifndef TW_FORMAT_CLAIMS_H
#define TW_FORMAT_CLAIMS_H

#include "format/tensor.h"

typedef struct {
    const tw_tensor *tensor;
    bool written;
    tw_span span; /* the check's own */
} tw_claim;

/* Reorders the claims. */
tw_status tw_check_claims(tw_claim *claims, int64_t count);

#endif
