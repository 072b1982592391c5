/* Conversion between element types, through f64. */
#include "base/interrupt.h"
#include "base/sizes.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

void tw_get_numbers(const char *from, tw_dtype dtype, int64_t stride, int64_t count, double *to) {
    if (dtype == TW_F64 && stride == sizeof(double))
        memcpy(to, from, (size_t)count * sizeof *to);
    else if (dtype == TW_F32 && stride == sizeof(float))
        for (int64_t i = 0; i < count; i++)
            to[i] = tw_get_real(from, TW_F32, i);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = tw_get_number(from + i * stride, dtype);
}

/* Adding a power of two whose ulp is the result's does the rounding, and leaves the significand in
 * the sum's last bits; a carry runs on into the exponent. */
uint16_t tw_round_to_half(double x, tw_dtype dtype) {
    const int fraction = dtype == TW_F16 ? 10 : 7;
    const int64_t bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
    union {
        double value;
        int64_t bits;
    } size = {fabs(x)}, rounder, sum;
    const int64_t exponent = tw_min(tw_max((size.bits >> 52) - 1023, 1 - bias), bias + 1);
    rounder.bits = (exponent + 1023 + 52 - fraction) << 52;
    sum.value = size.value + rounder.value;
    const int64_t bits = ((exponent + bias - 1) << fraction) + (sum.bits - rounder.bits);
    return (uint16_t)((signbit(x) ? 0x8000 : 0) |
                      (isnan(x) ? infinity | 1 << (fraction - 1) : tw_min(bits, infinity)));
}

void tw_set_numbers(char *to, tw_dtype dtype, int64_t stride, int64_t count, const double *from) {
    if (dtype == TW_F64 && stride == sizeof(double))
        memcpy(to, from, (size_t)count * sizeof *from);
    else if (dtype == TW_F32 && stride == sizeof(float))
        for (int64_t i = 0; i < count; i++)
            tw_set_real(to, TW_F32, i, from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            tw_set_real(to + i * stride, dtype, 0, from[i]);
}

tw_status tw_tensor_copy(const tw_tensor *from, const tw_tensor *to) {
    TW_TRY(tw_check_input(from, "from"));
    TW_TRY(tw_check_output(to, "to"));
    TW_TRY(tw_check_float(to->dtype, "to"));
    if (!tw_has_shape(from, to->rank, to->shape))
        return TW_FAIL(TW_ERROR_VALUE, "cannot copy shape %s to shape %s",
                       tw_show_shape(from->rank, from->shape).text,
                       tw_show_shape(to->rank, to->shape).text);
    TW_TRY(tw_check_apart(to, "to", from, "from"));
    const tw_lines in = tw_lines_of(from), out = tw_lines_of(to);
    for (int64_t line = 0; line < in.count; line++) {
        TW_TRY(tw_poll_between(line * in.length, (line + 1) * in.length));
        const char *source = tw_line_at(from, line);
        char *destination = tw_line_at(to, line);
        for (int64_t i = 0; i < in.length; i++)
            tw_set_real(destination + i * out.stride, to->dtype, 0,
                        tw_get_number(source + i * in.stride, from->dtype));
    }
    return TW_OK;
}
