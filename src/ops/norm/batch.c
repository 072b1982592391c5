/* A batch norm with fixed statistics, folded into an epilogue's scale and bias. */
#include "format/element.h"
#include "format/tensor.h"
#include "ops/norm/norm.h"

static double element(tw_epilogue_operand x, tw_dtype dtype, int64_t i, double otherwise) {
    return x.data ? tw_get_real(x.data + i * x.row, dtype, 0) : otherwise;
}

tw_status tw_fold_batch_norm(const tw_tensor *mean, const tw_tensor *variance, const tw_norm *norm,
                             const tw_tensor *bias, const tw_tensor *out) {
    TW_REQUIRE(mean);
    TW_REQUIRE(variance);
    TW_TRY(tw_check_output(out, "out"));
    TW_TRY(tw_check_float(out->dtype, "out"));
    if (out->rank != 2 || out->shape[0] != 2)
        return TW_FAIL(TW_ERROR_VALUE, "out has shape %s, but must have two rows",
                       tw_show_shape(out->rank, out->shape).text);
    const int64_t length = out->shape[1];
    const tw_dtype dtype = out->dtype;
    tw_epilogue_operand means, variances, biases;
    tw_norm_args n;
    TW_TRY(tw_take_vector(mean, "mean", length, out, &means));
    TW_TRY(tw_take_vector(variance, "variance", length, out, &variances));
    TW_TRY(tw_take_vector(bias, "bias", length, out, &biases));
    TW_TRY(tw_take_norm(norm, length, out, &n));
    for (int64_t i = 0; i < length; i++) {
        const double scale =
            element(n.weight, dtype, i, 1) / sqrt(element(variances, dtype, i, 1) + n.epsilon);
        const double shift = element(biases, dtype, i, 0) - element(means, dtype, i, 0);
        tw_set_real(tw_matrix_at(out, 0, i), dtype, 0, scale);
        tw_set_real(tw_matrix_at(out, 1, i), dtype, 0,
                    shift * scale + element(n.bias, dtype, i, 0));
    }
    return TW_OK;
}
