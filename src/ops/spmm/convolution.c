#include "ops/spmm/convolution.h"

#include "ops/spmm/task.h"
#include "tensor/tensor.h"

enum { FIRST_PIXEL_AXIS = 2 }; /* after the batch and the channels */

static int64_t taps_of(const tw_layer_options *o) {
    int64_t taps = 1;
    for (int axis = 0; axis < o->axes; axis++)
        if (!tw_multiply(taps, o->kernel[axis], &taps))
            return INT64_MAX;
    return taps;
}

tw_status tw_check_convolution(const tw_layer_options *o, int64_t columns) {
    if (o->axes < 0 || o->axes > TW_MAX_IMAGE_AXES)
        return TW_FAIL(TW_ERROR_VALUE, "axes is %d, outside 0 to %d", o->axes, TW_MAX_IMAGE_AXES);
    for (int axis = 0; axis < o->axes; axis++) {
        const int64_t values[] = {o->kernel[axis], o->stride[axis], o->dilation[axis],
                                  o->padding_before[axis], o->padding_after[axis]};
        static const char *const names[] = {"kernel", "stride", "dilation", "padding", "padding"};
        for (int i = 0; i < TW_COUNT_OF(values); i++)
            if (values[i] < (i < 3) || values[i] > TW_MAX_IMAGE_SIDE)
                return TW_FAIL(TW_ERROR_VALUE, "%s is %" PRId64 " on axis %d, outside %d to 2^28",
                               names[i], values[i], axis, i < 3);
    }
    if (columns % taps_of(o))
        return TW_FAIL(TW_ERROR_VALUE,
                       "the weight has %" PRId64 " columns, no multiple of the kernel %s", columns,
                       tw_show_shape(o->axes, o->kernel).text);
    return TW_OK;
}

static tw_status check_shapes(const tw_product_problem *p, const tw_layer_options *o,
                              const tw_tensor *x, const tw_tensor *y) {
    const int64_t channels = p->k / taps_of(o);
    if (x->rank != FIRST_PIXEL_AXIS + o->axes || x->shape[1] != channels)
        return TW_FAIL(TW_ERROR_VALUE,
                       "x has shape %s, but must have a batch, %" PRId64
                       " channels and %d axes more",
                       tw_show_shape(x->rank, x->shape).text, channels, o->axes);
    int64_t shape[FIRST_PIXEL_AXIS + TW_MAX_IMAGE_AXES] = {x->shape[0], p->m};
    for (int axis = 0; axis < o->axes; axis++) {
        const int64_t side = x->shape[FIRST_PIXEL_AXIS + axis];
        if (side > TW_MAX_IMAGE_SIDE)
            return TW_FAIL(TW_ERROR_LIMIT, "x has a side of %" PRId64 ", past 2^28", side);
        const int64_t slack = o->padding_before[axis] + side + o->padding_after[axis] -
                              (o->kernel[axis] - 1) * o->dilation[axis] - 1;
        if (slack < 0)
            return TW_FAIL(TW_ERROR_VALUE,
                           "x has shape %s, which is smaller than the kernel even when padded",
                           tw_show_shape(x->rank, x->shape).text);
        shape[FIRST_PIXEL_AXIS + axis] = slack / o->stride[axis] + 1;
    }
    if (!tw_has_shape(y, x->rank, shape))
        return TW_FAIL(TW_ERROR_VALUE, "y has shape %s, but the convolution has %s",
                       tw_show_shape(y->rank, y->shape).text, tw_show_shape(x->rank, shape).text);
    return TW_OK;
}

/* The same images with their pixels along one axis. False if no one stride leads through them. */
static bool flatten(const tw_tensor *x, tw_tensor *flat) {
    *flat = *x;
    flat->rank = FIRST_PIXEL_AXIS + 1;
    int64_t pixels = 1, stride = (int64_t)tw_dtype_size(x->dtype), end;
    bool even = true;
    for (int axis = x->rank - 1; axis >= FIRST_PIXEL_AXIS; pixels *= x->shape[axis--]) {
        if (pixels == 1 && x->shape[axis] > 1)
            stride = x->strides[axis];
        even &=
            x->shape[axis] <= 1 || (tw_multiply(pixels, stride, &end) && end == x->strides[axis]);
    }
    flat->shape[FIRST_PIXEL_AXIS] = pixels;
    flat->strides[FIRST_PIXEL_AXIS] = stride;
    return even || !tw_tensor_elements(x);
}

/* Points `*x`, an operand of y's shape or NULL, at its flattened view. */
static tw_status take_flat(const tw_tensor **x, const char *name, const tw_tensor *y,
                           tw_tensor *flat) {
    if (!*x)
        return TW_OK;
    TW_TRY(tw_check_layout(*x, name));
    if (!tw_has_shape(*x, y->rank, y->shape))
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but the convolution has %s", name,
                       tw_show_shape((*x)->rank, (*x)->shape).text,
                       tw_show_shape(y->rank, y->shape).text);
    if (!flatten(*x, flat))
        return TW_FAIL(TW_ERROR_VALUE, "%s has strides %s, but its pixels must be evenly spaced",
                       name, tw_show_shape((*x)->rank, (*x)->strides).text);
    *x = flat;
    return TW_OK;
}

/* An image with fewer axes has leading ones of length 1. */
static tw_patches patches_of(const tw_layer_options *o, const tw_tensor *x, const tw_tensor *y) {
    const int64_t element = (int64_t)tw_dtype_size(x->dtype);
    tw_patches g = {.channel_stride = x->shape[1] > 1 ? x->strides[1] : 0};
    for (int i = 0; i < TW_MAX_IMAGE_AXES; i++) {
        const int axis = i - (TW_MAX_IMAGE_AXES - o->axes);
        g.input[i] = axis < 0 ? 1 : x->shape[FIRST_PIXEL_AXIS + axis];
        g.output[i] = axis < 0 ? 1 : y->shape[FIRST_PIXEL_AXIS + axis];
        g.pixel_stride[i] = g.input[i] > 1 ? x->strides[FIRST_PIXEL_AXIS + axis] : element;
        g.kernel[i] = axis < 0 ? 1 : o->kernel[axis];
        g.stride[i] = axis < 0 ? 1 : o->stride[axis];
        g.dilation[i] = axis < 0 ? 1 : o->dilation[axis];
        g.padding[i] = axis < 0 ? 0 : o->padding_before[axis];
    }
    return g;
}

static bool is_pointwise(const tw_layer_options *o) {
    bool pointwise = true;
    for (int axis = 0; axis < o->axes; axis++)
        pointwise &= o->kernel[axis] == 1 && o->stride[axis] == 1 && !o->padding_before[axis] &&
                     !o->padding_after[axis];
    return pointwise;
}

tw_status tw_convolve(const tw_plan *plan, const tw_layer_options *o, const tw_tensor *x,
                      const tw_tensor *y, const tw_epilogue *epilogue, const tw_run_options *run) {
    const tw_product_problem *planned = &tw_as_product(plan->schedule)->key.problem;
    TW_TRY(check_shapes(planned, o, x, y));
    tw_epilogue e = TW_EPILOGUE_INIT;
    TW_TRY(tw_take_options(&e, epilogue, "epilogue"));
    tw_tensor b, c, residual, gate;
    const tw_tensor *output = y;
    TW_TRY(take_flat(&output, "y", y, &c));
    TW_TRY(take_flat(&e.residual, "residual", y, &residual));
    TW_TRY(take_flat(&e.gate, "gate", y, &gate));

    const tw_patches patches = patches_of(o, x, y);
    const bool gathers = !is_pointwise(o) || !flatten(x, &b);
    if (gathers) {
        TW_TRY(tw_check_input(x, "x"));
        TW_TRY(tw_check_output(y, "y"));
        TW_TRY(tw_check_apart(y, "y", x, "x"));
        /* It only leads to each image. */
        b = (tw_tensor){
            x->data, x->dtype, 3, {c.shape[0], planned->k, c.shape[2]}, {x->strides[0]}};
    }
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(planned->m, planned->k, TW_LEFT, planned->int8, &b, &c, &problem,
                                &call));
    call.product.patches = gathers ? &patches : NULL;
    TW_TRY(tw_bind_spmm(&problem, &e, &call));
    return tw_run_spmm(plan, &call, run);
}
