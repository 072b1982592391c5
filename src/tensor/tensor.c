#include "tensor/tensor.h"

#include <stdio.h>

#include "base/memory.h"
#include "tensor/element.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [0] = {"unknown", 0},     [TW_F32] = {"f32", 4},    [TW_F64] = {"f64", 8},
    [TW_F16] = {"f16", 2},    [TW_BF16] = {"bf16", 2},  [TW_I32] = {"int32", 4},
    [TW_I64] = {"int64", 8},  [TW_BOOL] = {"bool", 1},  [TW_I8] = {"int8", 1},
    [TW_I16] = {"int16", 2},  [TW_U8] = {"uint8", 1},   [TW_U16] = {"uint16", 2},
    [TW_U32] = {"uint32", 4}, [TW_U64] = {"uint64", 8},
};

static int dtype_row(tw_dtype dtype) {
    return (unsigned)dtype < TW_COUNT_OF(dtypes) ? (int)dtype : 0;
}

size_t tw_dtype_size(tw_dtype dtype) {
    return dtypes[dtype_row(dtype)].size;
}

const char *tw_dtype_name(tw_dtype dtype) {
    return dtypes[dtype_row(dtype)].name;
}

static bool rank_fits(int rank) {
    return rank >= 0 && rank <= TW_MAX_RANK;
}

/* An invalid rank or shape is kept, so that the call that takes the view can refuse it. */
tw_tensor tw_tensor_view(const void *data, tw_dtype dtype, int rank, const int64_t *shape) {
    tw_tensor view = {.data = (void *)data, .dtype = dtype, .rank = shape || !rank ? rank : -1};
    int64_t stride = (int64_t)tw_dtype_size(dtype);
    for (int axis = rank - 1; shape && rank_fits(rank) && axis >= 0; axis--) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = stride;
        if (!tw_multiply(stride, tw_max(shape[axis], 1), &stride))
            stride = INT64_MAX;
    }
    return view;
}

tw_tensor tw_matrix_view(const void *data, tw_dtype dtype, int64_t rows, int64_t columns) {
    return tw_tensor_view(data, dtype, 2, (int64_t[]){rows, columns});
}

tw_tensor tw_tensor_transpose(const tw_tensor *tensor) {
    if (!tensor)
        return (tw_tensor){0};
    tw_tensor view = *tensor;
    for (int axis = 0; rank_fits(view.rank) && axis < view.rank; axis++) {
        view.shape[axis] = tensor->shape[view.rank - 1 - axis];
        view.strides[axis] = tensor->strides[view.rank - 1 - axis];
    }
    return view;
}

tw_status tw_tensor_create(tw_dtype dtype, int rank, const int64_t *shape, tw_tensor *out) {
    TW_REQUIRE(out);
    tw_tensor tensor = tw_tensor_view(NULL, dtype, rank, shape);
    TW_TRY(tw_check_layout(&tensor, "the tensor"));
    tensor.data = tw_allocate(tw_tensor_elements(&tensor), tw_dtype_size(dtype));
    if (!tensor.data)
        return TW_ERROR_MEMORY;
    *out = tensor;
    return TW_OK;
}

void tw_tensor_free(tw_tensor *tensor) {
    if (tensor) {
        free(tensor->data);
        tensor->data = NULL;
    }
}

int64_t tw_tensor_elements(const tw_tensor *tensor) {
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

tw_lines tw_lines_of(const tw_tensor *tensor) {
    if (!tensor->rank)
        return (tw_lines){1, 1, 0};
    int64_t length = tensor->shape[tensor->rank - 1];
    return (tw_lines){length ? tw_tensor_elements(tensor) / length : 0, length,
                      tensor->strides[tensor->rank - 1]};
}

static char *leading_point(const tw_tensor *tensor, int rank, int64_t point) {
    char *at = tensor->data;
    for (int axis = rank - 1; at && axis >= 0; point /= tensor->shape[axis--])
        at += point % tensor->shape[axis] * tensor->strides[axis];
    return at;
}

char *tw_line_at(const tw_tensor *tensor, int64_t line) {
    return leading_point(tensor, tensor->rank - 1, line);
}

char *tw_item_at(const tw_tensor *tensor, int64_t item) {
    return leading_point(tensor, tensor->rank - 2, item);
}

tw_status tw_check_batch(const tw_tensor *tensor, const char *name, int64_t count) {
    TW_TRY(tw_check_input(tensor, name));
    if (tensor->rank < 2 || tensor->shape[0] != count)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must be a batch of %" PRId64, name,
                       tw_show_shape(tensor->rank, tensor->shape).text, count);
    return TW_OK;
}

tw_tensor tw_batch_item(const tw_tensor *tensor, int64_t item) {
    tw_tensor view = {leading_point(tensor, 1, item), tensor->dtype, .rank = tensor->rank - 1};
    memcpy(view.shape, tensor->shape + 1, (size_t)view.rank * sizeof *view.shape);
    memcpy(view.strides, tensor->strides + 1, (size_t)view.rank * sizeof *view.strides);
    return view;
}

tw_shape_text tw_show_shape(int rank, const int64_t *shape) {
    tw_shape_text shown = {"("};
    enum { CAPACITY = sizeof shown.text - sizeof ", -9223372036854775808, ...)" };
    int length = 1, axis = 0;
    for (; axis < rank && length < CAPACITY; axis++)
        length += snprintf(shown.text + length, sizeof shown.text - (size_t)length, "%s%" PRId64,
                           axis ? ", " : "", shape[axis]);
    const char *end = axis < rank ? ", ...)" : rank == 1 ? ",)" : ")";
    snprintf(shown.text + length, sizeof shown.text - (size_t)length, "%s", end);
    return shown;
}

tw_status tw_check_float(tw_dtype dtype, const char *name) {
    if (!tw_is_float(dtype))
        return TW_FAIL(TW_ERROR_TYPE, "%s must be f32, f64, f16 or bf16, not %s", name,
                       tw_dtype_name(dtype));
    return TW_OK;
}

tw_status tw_check_layout(const tw_tensor *tensor, const char *name) {
    if (!tensor)
        return TW_FAIL(TW_ERROR_VALUE, "%s is NULL", name);
    int64_t bytes = (int64_t)tw_dtype_size(tensor->dtype), extent = bytes;
    if (!bytes)
        return TW_FAIL(TW_ERROR_TYPE, "%s: %d is no tw_dtype", name, (int)tensor->dtype);
    if (!rank_fits(tensor->rank))
        return TW_FAIL(tensor->rank < 0 ? TW_ERROR_VALUE : TW_ERROR_LIMIT,
                       "%s: rank %d is outside 0 to %d", name, tensor->rank, TW_MAX_RANK);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t length = tensor->shape[axis], reach;
        if (length < 0)
            return TW_FAIL(TW_ERROR_VALUE, "%s: shape %s has a negative length", name,
                           tw_show_shape(tensor->rank, tensor->shape).text);
        if (length > 1 &&
            (!tw_multiply(bytes, length, &bytes) ||
             !tw_multiply(tensor->strides[axis], length - 1, &reach) || reach == INT64_MIN ||
             __builtin_add_overflow(extent, llabs(reach), &extent)))
            return TW_FAIL(TW_ERROR_LIMIT, "%s: shape %s and its strides span over 2^63 bytes",
                           name, tw_show_shape(tensor->rank, tensor->shape).text);
    }
    return TW_OK;
}

bool tw_has_shape(const tw_tensor *tensor, int rank, const int64_t *shape) {
    return tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0;
}

tw_status tw_check_input(const tw_tensor *tensor, const char *name) {
    TW_TRY(tw_check_layout(tensor, name));
    if (!tensor->data && tw_tensor_elements(tensor))
        return TW_FAIL(TW_ERROR_VALUE, "%s: data is NULL", name);
    return TW_OK;
}

/* The bytes that an axis spans beyond its first element. */
static int64_t reach_of(const tw_tensor *tensor, int axis) {
    return llabs(tensor->strides[axis] * (tensor->shape[axis] - 1));
}

/* Elements are disjoint if each stride is at least the span of the axes with smaller strides. */
tw_status tw_check_output(const tw_tensor *tensor, const char *name) {
    TW_TRY(tw_check_input(tensor, name));
    for (int axis = 0; tw_tensor_elements(tensor) && axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1)
            continue;
        int64_t step = llabs(tensor->strides[axis]), finer = (int64_t)tw_dtype_size(tensor->dtype);
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->shape[other] > 1 && llabs(tensor->strides[other]) <= step)
                finer += reach_of(tensor, other);
        if (step < finer)
            return TW_FAIL(TW_ERROR_VALUE, "%s: its elements overlap each other (strides %s)", name,
                           tw_show_shape(tensor->rank, tensor->strides).text);
    }
    return TW_OK;
}

tw_span tw_span_of(const tw_tensor *tensor, int64_t period) {
    tw_span covered = {(uintptr_t)tensor->data, tw_dtype_size(tensor->dtype)};
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (period && tensor->strides[axis] % period == 0)
            continue;
        covered.bytes += (uint64_t)reach_of(tensor, axis);
        if (tensor->strides[axis] < 0)
            covered.first -= (uint64_t)reach_of(tensor, axis);
    }
    return covered;
}

/* Whether the two tensors' addresses are disjoint modulo `period`. */
static bool disjoint_modulo(const tw_tensor *a, const tw_tensor *b, int64_t period) {
    tw_span x = tw_span_of(a, period), y = tw_span_of(b, period);
    uint64_t modulus = (uint64_t)period;
    uint64_t ahead = (y.first % modulus + modulus - x.first % modulus) % modulus;
    return ahead >= x.bytes && modulus - ahead >= y.bytes;
}

tw_status tw_check_apart(const tw_tensor *output, const char *output_name, const tw_tensor *input,
                         const char *input_name) {
    if (!tw_tensor_elements(output) || !tw_tensor_elements(input))
        return TW_OK;
    tw_span x = tw_span_of(output, 0), y = tw_span_of(input, 0);
    if (x.first + x.bytes <= y.first || y.first + y.bytes <= x.first)
        return TW_OK;
    for (int axis = 0; axis < output->rank; axis++)
        if (output->shape[axis] > 1 && disjoint_modulo(output, input, llabs(output->strides[axis])))
            return TW_OK;
    return TW_FAIL(TW_ERROR_OVERLAP, "%s overlaps %s in memory", output_name, input_name);
}
