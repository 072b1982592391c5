/* From any element type to the two that products are computed in. */
#include "format/element.h"
#include "format/tensor.h"

/* One sign bit, five of exponent with a bias of 15, and ten of fraction. */
static double from_f16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

double tw_get_number(const void *element, tw_dtype dtype) {
    union {
        uint8_t byte;
        uint16_t half;
        int32_t i32;
        int64_t i64;
    } x = {0};
    memcpy(&x, element, tw_dtype_size(dtype));
    switch (dtype) {
    case TW_F16: return from_f16(x.half);
    case TW_BF16: return tw_get_real(&(uint32_t){(uint32_t)x.half << 16}, TW_F32, 0);
    case TW_I32: return x.i32;
    case TW_I64: return (double)x.i64;
    case TW_BOOL: return x.byte != 0;
    default: return tw_get_real(element, dtype, 0);
    }
}

tw_status tw_tensor_copy(const tw_tensor *from, const tw_tensor *to) {
    TW_TRY(tw_check_input(from, "from"));
    TW_TRY(tw_check_output(to, "to"));
    TW_TRY(tw_check_real(to->dtype, "to"));
    if (from->rank != to->rank ||
        memcmp(from->shape, to->shape, (size_t)to->rank * sizeof(int64_t)) != 0)
        return TW_FAIL(TW_ERROR_VALUE, "cannot copy shape %s to shape %s",
                       tw_show_shape(from->rank, from->shape).text,
                       tw_show_shape(to->rank, to->shape).text);
    TW_TRY(tw_check_apart(to, "to", from, "from"));
    const tw_lines in = tw_lines_of(from), out = tw_lines_of(to);
    for (int64_t line = 0; line < in.count; line++) {
        const char *source = tw_line_at(from, line);
        char *destination = tw_line_at(to, line);
        for (int64_t i = 0; i < in.length; i++)
            tw_set_real(destination + i * out.stride, to->dtype, 0,
                        tw_get_number(source + i * in.stride, from->dtype));
    }
    return TW_OK;
}
