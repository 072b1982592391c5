#include "matmul/run.h"

#include "matmul/panels.h"
#include "plan/executor.h"

/* Slots are as wide as was planned, so a wider call with partial results takes several runs. */
tw_status tw_run_product(const tw_matmul_schedule *s, tw_matmul_call *call,
                         const tw_run_options *run) {
    const tw_choice *choice = &s->layout.choice;
    const tw_matmul_problem *planned = &s->key.problem;
    if (!planned->m || !call->n || !call->batch)
        return TW_OK;
    const int64_t all = tw_batch_columns(choice->grain, call->n, call->batch);
    /* A product's slots hold the planned columns; a sampled one's are as wide at any depth. */
    const int64_t most =
        s->adds && !s->key.product->sampled
            ? tw_max(1, tw_batch_columns(choice->grain, planned->n, planned->batch))
            : all;
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    tw_check sum = {0}, *check = options.check;
    for (call->first = 0; call->first < all; call->first += most) {
        call->columns = tw_min(most, all - call->first);
        TW_TRY(tw_execute(&s->schedule, call, run));
        if (check)
            *check = sum = (tw_check){check->tile_bytes, sum.exchange_bytes + check->exchange_bytes,
                                      tw_max(sum.peak_tile_bytes, check->peak_tile_bytes)};
    }
    return TW_OK;
}
