/* Makes the stages and tasks of one choice. */
#ifndef TW_OPS_CHOLESKY_DRAFT_H
#define TW_OPS_CHOLESKY_DRAFT_H

#include "ops/cholesky/schedule.h"

/* The most blocks down a matrix that is dealt: each brings two stages. */
enum { TW_MOST_DEALT_BLOCKS = 128 };

tw_status tw_draft_cholesky(const tw_cholesky_problem *problem, const tw_target *target,
                            tw_cholesky_choice choice, tw_cholesky_schedule **out);

#endif
