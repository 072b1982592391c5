/* Timing a product's schedules, on generated operands. */
#include <string.h>

#include "base/clock.h"
#include "sparse/product/schedule.h"

enum { ROUNDS = 5 };

/* A turn is one run to warm the caches, and then timed runs for at least this long. */
static const double TURN_SECONDS = 1e-3;

/* Larger operands are cut down to this, and the time is scaled up. */
static const double MOST_OPERAND_BYTES = 1 << 30;

static tw_status create_operand(tw_dtype dtype, int64_t batch, int64_t rows, int64_t columns,
                                tw_order order, tw_tensor *out) {
    const bool transposed = order != TW_BY_ROWS;
    const int64_t shape[] = {batch, transposed ? columns : rows, transposed ? rows : columns};
    TW_TRY(tw_tensor_create(dtype, 3, shape, out));
    /* Equal bytes make a normal number in every float type. */
    memset(out->data, 0x3c, (size_t)(batch * rows * columns) * tw_dtype_size(dtype));
    const int64_t line = out->strides[1], element = out->strides[2];
    out->shape[1] = rows;
    out->shape[2] = columns;
    out->strides[1] = transposed ? element : line;
    out->strides[2] = transposed ? line : element;
    return TW_OK;
}

static tw_status take_turn(const tw_product_schedule *s, const tw_tensor *b, const tw_tensor *other,
                           char *values, double *shortest) {
    TW_TRY(s->product->run_trial(s, b, other, values));
    for (double now = tw_seconds(), end = now + TURN_SECONDS; now < end;) {
        const double before = now;
        TW_TRY(s->product->run_trial(s, b, other, values));
        now = tw_seconds();
        *shortest = fmin(*shortest, fmax(now - before, 1e-9));
    }
    return TW_OK;
}

tw_status tw_time_products(tw_schedule *const *schedules, int count, double *seconds) {
    const tw_product_schedule *first = tw_as_product(schedules[0]);
    const tw_product_problem *p = &first->key.problem;
    const double column = (double)(p->m + p->k + 1) * (double)tw_dtype_size(p->output);
    const int64_t most = (int64_t)ceil(MOST_OPERAND_BYTES / column), n = tw_min(p->n, most);
    const int64_t batch = tw_min(p->batch, most / tw_max(n, 1));
    int64_t bytes = first->layout.entries * (int64_t)tw_dtype_size(p->output);
    for (int i = 0; i < count; i++) {
        bytes = tw_max(bytes, schedules[i]->value_bytes);
        seconds[i] = INFINITY;
    }
    char *values = tw_allocate(bytes, 1); /* one array serves every schedule */
    if (!values)
        return TW_ERROR_MEMORY;
    memset(values, 0x3c, (size_t)bytes);
    tw_tensor b = {0}, other = {0};
    tw_status status = create_operand(p->input, batch, p->k, n, p->b_order, &b);
    if (status == TW_OK)
        status = create_operand(first->product->sampled ? p->input : p->output, batch, p->m, n,
                                p->c_order, &other);
    for (int turn = 0; status == TW_OK && turn < ROUNDS * count; turn++)
        status = take_turn(tw_as_product(schedules[turn % count]), &b, &other, values,
                           &seconds[turn % count]);
    for (int i = 0; status == TW_OK && n * batch > 0 && i < count; i++)
        seconds[i] *= (double)p->n * (double)p->batch / (double)(n * batch);
    tw_tensor_free(&b);
    tw_tensor_free(&other);
    free(values);
    return status;
}
