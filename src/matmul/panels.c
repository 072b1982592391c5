#include "matmul/panels.h"

static int64_t columns_before(int64_t grain, int64_t n, int64_t column) {
    const int64_t item = tw_round_up(tw_max(n, 1), grain);
    return column / item * n + tw_min(column % item, n);
}

int64_t tw_slice_columns(const tw_choice *choice, const tw_matmul_problem *problem, int64_t slice) {
    const int64_t all = tw_batch_columns(choice->grain, problem->n, problem->batch);
    return columns_before(choice->grain, problem->n, tw_slice_begin(choice, all, slice + 1)) -
           columns_before(choice->grain, problem->n, tw_slice_begin(choice, all, slice));
}

tw_panel tw_open_slice(const tw_choice *choice, const tw_matmul_call *call, int64_t slice) {
    return (tw_panel){.begin = call->first + tw_slice_begin(choice, call->columns, slice),
                      .end = call->first + tw_slice_begin(choice, call->columns, slice + 1)};
}

bool tw_next_panel(const tw_choice *choice, const tw_matmul_call *call, tw_panel *panel) {
    int64_t at = panel->begin + panel->offset + panel->columns, item = 0, column = at;
    if (call->batch > 1) {
        const int64_t width = tw_round_up(call->n, choice->grain);
        item = (at + width - call->n) / width;
        at = tw_max(at, item * width);
        column = at - item * width;
    }
    if (at >= panel->end)
        return false;
    panel->offset = at - panel->begin;
    panel->columns = tw_min(choice->panel, tw_min(call->n - column, panel->end - at));
    int64_t in_b = column * call->b_column, in_c = column * call->c_column;
    for (int axis = call->batch_rank - 1; item > 0; item /= call->b->shape[axis--]) {
        in_b += item % call->b->shape[axis] * call->b->strides[axis];
        in_c += item % call->b->shape[axis] * call->c->strides[axis];
    }
    panel->c = (char *)call->c->data + in_c;
    /* An empty B may be NULL, which takes no offset. */
    panel->b = call->b->data ? (const char *)call->b->data + in_b : panel->c;
    return true;
}
