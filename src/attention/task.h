/* A run of tiles of queries, each through its keys. */
#ifndef TW_ATTENTION_TASK_H
#define TW_ATTENTION_TASK_H

#include "attention/planner.h"

/* The tile's `call` is a tw_attention_call. */
void tw_attend(tw_tile *tile, int64_t task);

int64_t tw_attention_scratch_bytes(const tw_attention_schedule *s);

#endif
