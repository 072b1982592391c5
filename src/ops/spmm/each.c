/* A batch with a sparse matrix for each item. */
#include "base/interrupt.h"
#include "base/sizes.h"
#include "tensor/tensor.h"

/* The epilogue's operands must be clear of all of C, and not just of one item. */
static tw_status check_operands(const tw_epilogue *e, const tw_tensor *c) {
    tw_norm norm = TW_NORM_INIT;
    TW_TRY(tw_take_options(&norm, e->norm, "norm"));
    const tw_tensor *operands[] = {e->residual, e->gate, e->bias, e->scale, norm.weight, norm.bias};
    static const char *const names[] = {"residual",          "gate",           "bias", "scale",
                                        "the norm's weight", "the norm's bias"};
    for (int i = 0; i < TW_COUNT_OF(operands); i++) {
        if (!operands[i])
            continue;
        TW_TRY(i < 2 ? tw_check_batch(operands[i], names[i], c->shape[0])
                     : tw_check_input(operands[i], names[i]));
        TW_TRY(tw_check_apart(c, "the output", operands[i], names[i]));
    }
    return TW_OK;
}

tw_status tw_matmul_each(const tw_sparse *const *a, int64_t count, tw_side side, const tw_tensor *b,
                         const tw_tensor *c, const tw_epilogue *epilogue,
                         const tw_run_options *run) {
    tw_epilogue whole = TW_EPILOGUE_INIT;
    TW_TRY(tw_take_options(&whole, epilogue, "epilogue"));
    TW_TRY(tw_check_batch(b, "the dense operand", count));
    TW_TRY(tw_check_batch(c, "the output", count));
    TW_TRY(tw_check_output(c, "the output"));
    TW_TRY(tw_check_apart(c, "the output", b, "the dense operand"));
    TW_TRY(check_operands(&whole, c));
    for (int64_t i = 0; i < count; i++) {
        TW_REQUIRE(a);
        TW_REQUIRE(a[i]);
        if (tw_sparse_rows(a[i]) != tw_sparse_rows(a[0]) ||
            tw_sparse_columns(a[i]) != tw_sparse_columns(a[0]))
            return TW_FAIL(TW_ERROR_VALUE,
                           "the matrices of a batch must have one shape, but matrix %" PRId64
                           " differs from the first",
                           i);
    }
    for (int64_t i = 0; i < count; i++) {
        const tw_tensor own_b = tw_batch_item(b, i), own_c = tw_batch_item(c, i),
                        residual = tw_batch_item(whole.residual ? whole.residual : c, i),
                        gate = tw_batch_item(whole.gate ? whole.gate : c, i);
        tw_epilogue own = whole;
        own.residual = whole.residual ? &residual : NULL;
        own.gate = whole.gate ? &gate : NULL;
        TW_TRY(tw_poll());
        TW_TRY(tw_matmul(a[i], side, &own_b, &own_c, epilogue ? &own : NULL, run));
    }
    return TW_OK;
}
