/* A batch norm with fixed statistics, folded into an epilogue's scale and bias. */
#include "ops/norm/norm.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static inline double element(tw_epilogue_operand x, tw_dtype dtype, int64_t i, double otherwise) {
    return x.data ? tw_get_real(x.data + i * x.row, dtype, 0) : otherwise;
}

typedef struct {
    tw_epilogue_operand means, variances, biases;
    tw_norm_args norm;
} statistics;

__attribute__((always_inline)) static inline void fold(const statistics s, tw_dtype dtype,
                                                       const tw_tensor *out) {
    char *const scales = tw_matrix_at(out, 0, 0), *const shifts = tw_matrix_at(out, 1, 0);
    const int64_t stride = out->strides[1];
    for (int64_t i = 0; i < s.norm.rows; i++) {
        const double variance = element(s.variances, dtype, i, 1) + s.norm.epsilon;
        const double scale =
            dtype == TW_F64 ? element(s.norm.weight, dtype, i, 1) / sqrt(variance)
                            : (float)element(s.norm.weight, dtype, i, 1) / sqrtf((float)variance);
        const double shift = element(s.biases, dtype, i, 0) - element(s.means, dtype, i, 0);
        tw_set_real(scales + i * stride, dtype, 0, scale);
        tw_set_real(shifts + i * stride, dtype, 0,
                    shift * scale + element(s.norm.bias, dtype, i, 0));
    }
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
    statistics s;
    TW_TRY(tw_take_vector(mean, "mean", length, out, &s.means));
    TW_TRY(tw_take_vector(variance, "variance", length, out, &s.variances));
    TW_TRY(tw_take_vector(bias, "bias", length, out, &s.biases));
    TW_TRY(tw_take_norm(norm, length, out, &s.norm));
    if (length && out->dtype == TW_F32)
        fold(s, TW_F32, out);
    else if (length)
        fold(s, out->dtype, out);
    return TW_OK;
}
