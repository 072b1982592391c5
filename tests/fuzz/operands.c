/* Layers and stacks, on operands of any shapes and types. Inputs hold ones, so that results are
 * known, and each tensor has just its own length, so that the sanitizer sees a step past it. */
#include "fuzz.h"

enum { MOST_AXES = 5, LONGEST = 1 << 14 };

static const tw_dtype floats[] = {TW_F32, TW_F64, TW_F16, TW_BF16};

static tw_dtype next_float(input *in) {
    return floats[next_byte(in) % 4];
}

static void fill(const tw_tensor *x, double value) {
    tw_tensor constant = {&value, TW_F64, .rank = x->rank};
    memcpy(constant.shape, x->shape, sizeof x->shape);
    REQUIRE(tw_tensor_copy(&constant, x) == TW_OK);
}

/* Row-major or column-major. One that would be too large, or cannot exist, is empty. */
static tw_tensor ones(input *in, tw_dtype dtype, int rank, const int64_t *shape) {
    const bool transposed = next_byte(in) % 2;
    int64_t stored[MOST_AXES] = {0}, count = 1;
    for (int axis = 0; axis < rank; axis++) {
        const bool fits = 0 <= shape[axis] && shape[axis] <= LONGEST / (count ? count : 1);
        count *= stored[transposed ? rank - 1 - axis : axis] = fits ? shape[axis] : 0;
    }
    tw_tensor x;
    REQUIRE(tw_tensor_create(dtype, rank, stored, &x) == TW_OK);
    fill(&x, 1);
    return transposed ? tw_tensor_transpose(&x) : x;
}

/* Mostly the size that fits. */
static int64_t about(input *in, int64_t size) {
    return next_byte(in) < 0xf8 ? size : next_number(in);
}

/* The sum of the elements, and their number. */
static double total(const tw_tensor *x, double *count) {
    double sum = NAN;
    const tw_tensor out = tw_tensor_view(&sum, TW_F64, 0, NULL);
    tw_reduction all = TW_REDUCTION_INIT;
    all.axes = (UINT64_C(1) << x->rank) - 1;
    all.x = x;
    all.out = &out;
    REQUIRE(tw_reduce(&all, 1, NULL) == TW_OK);
    *count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        *count *= (double)x->shape[axis];
    return sum;
}

static void require_mean(const tw_tensor *x, double mean) {
    double count;
    const double sum = total(x, &count);
    REQUIRE(count == 0 || fabs(sum / count - mean) <= 0.02 * fabs(mean));
}

/* The side of the result, and the mean number of taps there that miss the padding: NaN
 * for sizes too large to count. */
static int64_t output_side(const tw_layer_options *o, int axis, int64_t side, double *taps) {
    const int64_t sizes[] = {o->kernel[axis], o->stride[axis], o->dilation[axis],
                             o->padding_before[axis] + 1, o->padding_after[axis] + 1};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (sizes[i] < 1 || sizes[i] > 100) {
            *taps = NAN;
            return 1;
        }
    const int64_t reach = (o->kernel[axis] - 1) * o->dilation[axis];
    int64_t outputs = 0, inside = 0;
    for (int64_t first = -o->padding_before[axis]; first + reach < side + o->padding_after[axis];
         first += o->stride[axis], outputs++)
        for (int64_t at = first; at <= first + reach; at += o->dilation[axis])
            inside += 0 <= at && at < side;
    *taps *= (double)inside / (double)(outputs ? outputs : 1);
    return outputs;
}

/* Linear layers and convolutions, in floats or int8. */
void fuzz_layers(input in) {
    tw_layer_options o = TW_LAYER_OPTIONS_INIT;
    o.axes = (int)about(&in, next_byte(&in) % 4) % 5;
    const bool int8 = next_byte(&in) % 2;
    const tw_dtype dtype = next_float(&in);
    const int64_t outputs = next_byte(&in) % 20, channels = next_byte(&in) % 12;
    int64_t x_shape[MOST_AXES] = {next_byte(&in) % 4, channels},
            y_shape[MOST_AXES] = {*x_shape, outputs};
    int64_t columns = channels;
    double terms = (double)channels;
    const int axes = o.axes < 0 || o.axes > TW_MAX_IMAGE_AXES ? 0 : o.axes;
    for (int i = 0; i < axes; i++) {
        int64_t *const sizes[] = {o.kernel, o.stride, o.dilation, o.padding_before,
                                  o.padding_after};
        for (int j = 0; j < 5; j++)
            sizes[j][i] = about(&in, next_byte(&in) % 3 + (j < 3)) % (INT64_C(1) << 62);
        columns *= o.kernel[i] % 4;
        x_shape[2 + i] = next_byte(&in) % (i ? 8 : 80);
        y_shape[2 + i] = about(&in, output_side(&o, i, x_shape[2 + i], &terms));
    }
    o.width = about(&in, 0);
    tw_tensor dense = ones(&in, TW_F32, 2, (int64_t[]){outputs, about(&in, columns)}),
              x = ones(&in, dtype, 2 + axes, x_shape), y = ones(&in, dtype, 2 + axes, y_shape);
    tw_sparse *whole, *cast, *rounded = NULL;
    tw_plan *plan = NULL;
    REQUIRE(tw_sparse_from_dense(&dense, &whole) == TW_OK);
    REQUIRE(tw_sparse_cast(whole, dtype, &cast) == TW_OK);
    REQUIRE(!int8 || tw_sparse_quantize(cast, &rounded) == TW_OK);
    if (accepted(tw_plan_layer(int8 ? rounded : cast, &o, &plan)) &&
        accepted(tw_run_layer(plan, &x, &y, NULL, NULL)) && terms >= 0)
        require_mean(&y, terms);
    tw_plan_free(plan);
    tw_sparse_free(rounded);
    tw_sparse_free(cast);
    tw_sparse_free(whole);
    tw_tensor_free(&dense);
    tw_tensor_free(&x);
    tw_tensor_free(&y);
}

static tw_tensor next_stack(input *in, int64_t count, int64_t rows, int64_t columns) {
    int64_t shape[] = {count, rows, columns};
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = about(in, shape[axis]);
    const int rank = (int)(about(in, 3) & 3);
    const tw_dtype dtype = next_float(in);
    return ones(in, dtype, rank, shape + 3 - rank);
}

/* Dense products, and then factors and solves. */
void fuzz_stacks(input in) {
    const int64_t count = next_byte(&in) % 20, m = next_byte(&in) % 40, n = next_byte(&in) % 20;
    tw_tensor a = next_stack(&in, count, m, m),
              b = next_stack(&in, next_byte(&in) % 2 ? 1 : count, m, n),
              c = next_stack(&in, count, m, n);
    if (accepted(tw_gemm(&a, &b, &c, 1, 0, NULL)))
        require_mean(&c, (double)a.shape[a.rank - 1]);
    if (a.rank >= 2 && a.shape[a.rank - 1] == a.shape[a.rank - 2]) { /* A becomes 4 I */
        tw_tensor diagonal = a;
        diagonal.rank--;
        diagonal.strides[a.rank - 2] += a.strides[a.rank - 1];
        fill(&a, 0);
        fill(&diagonal, 4);
    }
    const tw_triangle triangle = (tw_triangle)about(&in, TW_LOWER + next_byte(&in) % 2);
    if (accepted(tw_cholesky(&(tw_factoring){sizeof(tw_factoring), triangle, &a, .b = &b, .x = &c},
                             NULL)))
        require_mean(&c, 0.25);
    if (accepted(tw_solve_triangular(&a, triangle, &b, &c, NULL, NULL)))
        require_mean(&c, 0.25);
    if (accepted(tw_cho_solve(&a, triangle, &b, &c, NULL)))
        require_mean(&c, 0.0625);
    tw_tensor_free(&a);
    tw_tensor_free(&b);
    tw_tensor_free(&c);
}
