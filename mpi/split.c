#include "split.h"

#include "base/memory.h"
#include "rows.h"

/* Past this share, every row counts as boundary, which saves the gather and the scatter. */
static const double WIDEST_BORDER = 0.5;

static bool has_entries(const tw_pattern *pattern, int64_t row) {
    return pattern->pointers[row + 1] > pattern->pointers[row];
}

/* Lists the boundary, and plans the other rows in their places in C. */
static tw_status plan_interior(const tw_sparse *own, const tw_pattern *far, const tw_tensor *b,
                               const tw_tensor *c, const tw_matmul_options *options, tw_split *s) {
    s->boundary = tw_allocate(s->count, sizeof *s->boundary);
    int64_t *others = s->boundary ? tw_allocate(far->rows, sizeof *others) : NULL;
    if (!others)
        return TW_ERROR_MEMORY;
    for (int64_t row = 0, count = 0; row < far->rows; row++) {
        others[row] = has_entries(far, row) ? -1 : row;
        if (has_entries(far, row))
            s->boundary[count++] = row;
    }
    const tw_status status = tw_plan_rows(own, others, b, c, options, &s->interior);
    free(others);
    return status;
}

tw_status tw_plan_split(const tw_sparse *own, const tw_sparse *far, const tw_tensor *b,
                        const tw_tensor *h, const tw_tensor *c, tw_dtype working,
                        const tw_matmul_options *options, tw_split *s) {
    const tw_pattern *waiting = tw_pattern_by_rows(far, false);
    if (!waiting)
        return tw_null_status();
    for (int64_t row = 0; row < waiting->rows; row++)
        s->count += has_entries(waiting, row);
    if (!s->count)
        return tw_plan_rows(own, NULL, b, c, options, &s->interior);
    if ((double)s->count > WIDEST_BORDER * (double)waiting->rows)
        s->count = waiting->rows;
    else
        TW_TRY(plan_interior(own, waiting, b, c, options, s));
    if (s->boundary || c->dtype != working) {
        TW_TRY(tw_create_rows(c, working, s->count, &s->accumulators));
        TW_TRY(tw_tensor_create(working, 1, &s->count, &s->bias));
    }
    const tw_tensor *accumulators = s->accumulators.data ? &s->accumulators : c;
    TW_TRY(tw_plan_rows(own, s->boundary, b, accumulators, options, &s->near));
    return tw_plan_rows(far, s->boundary, h, accumulators, options, &s->far);
}

void tw_clear_split(tw_split *s) {
    tw_plan_free(s->interior);
    tw_plan_free(s->near);
    tw_plan_free(s->far);
    free(s->boundary);
    tw_tensor_free(&s->accumulators);
    tw_tensor_free(&s->bias);
}

static void gather(const tw_split *s, const tw_tensor *from, const tw_tensor *to) {
    tw_copy_rows((tw_row_list){from, s->boundary, 0}, (tw_row_list){to, NULL, 0}, s->count);
}

/* The interior plan writes over the boundary too, so what beta needs of it is set aside first. */
tw_status tw_multiply_interior(const tw_split *s, const tw_split_call *call) {
    if (s->accumulators.data && call->epilogue.beta != 0)
        gather(s, call->c, &s->accumulators);
    return s->interior ? tw_run_matmul(s->interior, call->b, call->c, &call->epilogue, call->run)
                       : TW_OK;
}

tw_status tw_begin_boundary(const tw_split *s, const tw_split_call *call) {
    tw_epilogue begun = TW_EPILOGUE_INIT;
    begun.alpha = call->epilogue.alpha;
    begun.beta = call->epilogue.beta;
    return s->near
               ? tw_run_matmul(s->near, call->b, s->accumulators.data ? &s->accumulators : call->c,
                               &begun, call->run)
               : TW_OK;
}

tw_status tw_finish_boundary(const tw_split *s, const tw_split_call *call) {
    tw_epilogue rest = call->epilogue;
    rest.beta = 1;
    if (!s->accumulators.data)
        return s->far ? tw_run_matmul(s->far, call->h, call->c, &rest, call->run) : TW_OK;
    if (rest.bias) {
        gather(s, rest.bias, &s->bias);
        rest.bias = &s->bias;
    }
    TW_TRY(tw_run_matmul(s->far, call->h, &s->accumulators, &rest, call->run));
    tw_copy_rows((tw_row_list){&s->accumulators, NULL, 0}, (tw_row_list){call->c, s->boundary, 0},
                 s->count);
    return TW_OK;
}
