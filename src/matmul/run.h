/* From a call to the executor, for either product. */
#ifndef TW_MATMUL_RUN_H
#define TW_MATMUL_RUN_H

#include "matmul/draft.h"

/* Runs a schedule on the whole of a call's operands. */
tw_status tw_run_product(const tw_matmul_schedule *s, tw_matmul_call *call,
                         const tw_run_options *run);

#endif
