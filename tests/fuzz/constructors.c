/* Matrices from a caller's arrays. Each array has just the length that its description calls for,
 * so the sanitizer sees a read past it. */
#include "fuzz.h"

enum { LONGEST = 4096 };

static bool is_short(int64_t length) {
    return -LONGEST <= length && length <= LONGEST;
}

static void *next_array(input *in, int64_t count, tw_dtype dtype, bool numbers) {
    const size_t size = tw_dtype_size(dtype), length = count > 0 ? (size_t)count : 0;
    char *array = length && size ? malloc(length * size) : NULL;
    for (size_t i = 0; array && i < length; i++) {
        const int64_t number = numbers ? next_number(in) : next_byte(in) * 0x0001010101010101;
        memcpy(array + i * size, &number, size);
    }
    return array;
}

static void check_and_free(tw_sparse *a) {
    tw_sparse *turned;
    check_matrix(a, NULL);
    REQUIRE(tw_sparse_transpose(a, &turned) == TW_OK);
    if (is_short(tw_sparse_columns(a)))
        check_matrix(turned, NULL);
    tw_sparse_free(turned);
    tw_sparse_free(a);
}

/* The arrays are multiplied in place exactly if they make a matrix. */
static void check_borrowed(const tw_sparse_arrays *s, bool valid, int64_t n) {
    if (s->rows < 0 || s->columns < 0 || !is_short(s->rows) || !is_short(s->columns) ||
        s->value_type == TW_BOOL)
        return;
    float *x = calloc((size_t)(s->columns * n), sizeof *x),
          *y = calloc((size_t)(s->rows * n), sizeof *y);
    const tw_tensor b = tw_matrix_view(x, TW_F32, s->columns, n),
                    c = tw_matrix_view(y, TW_F32, s->rows, n);
    REQUIRE(accepted(tw_matmul_arrays(s, TW_LEFT, &b, &c, NULL, NULL)) == valid);
    const tw_tensor right = tw_tensor_transpose(&c), result = tw_tensor_transpose(&b);
    REQUIRE(accepted(tw_matmul_arrays(s, TW_RIGHT, &right, &result, NULL, NULL)) == valid);
    free(x);
    free(y);
}

void fuzz_arrays(input in) {
    tw_sparse_arrays s = {.format = (tw_format)(next_byte(&in) % 6)};
    int64_t *const sizes[] = {&s.rows, &s.columns, &s.block_rows, &s.block_columns, &s.count};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        *sizes[i] = next_number(&in);
    s.index_type = (tw_dtype)((TW_I32 + next_byte(&in)) % 9);
    s.value_type = (tw_dtype)((TW_F32 + next_byte(&in)) % 9);
    const bool blocks = s.format == TW_BSR && s.block_rows > 0 && s.block_columns > 0;
    const int64_t lines = s.format == TW_COO   ? 0
                          : s.format == TW_CSC ? s.columns
                                               : s.rows / (blocks ? s.block_rows : 1);
    if (!is_short(lines) || !is_short(s.count) ||
        (blocks && (!is_short(s.block_rows) || !is_short(s.block_columns))))
        return;
    const int64_t values = s.count * (blocks ? s.block_rows * s.block_columns : 1);
    if (!is_short(values))
        return;
    s.outer = next_array(&in, s.format == TW_COO ? s.count : lines + 1, s.index_type, true);
    s.inner = next_array(&in, s.count, s.index_type, true);
    s.values = next_array(&in, values, s.value_type, false);
    int64_t *positions = next_array(&in, values, TW_I64, true);
    tw_sparse *a;
    const bool valid = accepted(tw_sparse_from_arrays(&s, positions, &a));
    check_borrowed(&s, valid, 1 + next_byte(&in) % 40);
    if (valid) {
        for (int64_t i = 0; i < values; i++)
            REQUIRE(0 <= positions[i] && positions[i] < tw_sparse_entries(a));
        check_and_free(a);
    }
    free(s.outer);
    free(s.inner);
    free(s.values);
    free(positions);
}

static tw_tensor next_tensor(input *in, tw_dtype usual) {
    const int rank = (int)((2 + next_byte(in)) % 4);
    const tw_dtype dtype = (tw_dtype)((usual + next_byte(in)) % 9);
    int64_t shape[3], count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= shape[axis] = next_number(in) % 20;
    tw_tensor tensor = tw_tensor_view(NULL, dtype, rank, shape);
    tensor.data = next_array(in, count, dtype, false);
    return tensor;
}

/* And from a dense tensor, which the blocks' values are. */
void fuzz_blocks(input in) {
    tw_blocks s = TW_BLOCKS_INIT;
    int64_t *const sizes[] = {&s.rows, &s.columns, &s.block_rows, &s.block_columns};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        *sizes[i] = next_number(&in);
    s.dtype = (tw_dtype)((TW_F32 + next_byte(&in)) % 9);
    s.triangle = (tw_triangle)(next_byte(&in) % 4);
    const bool ones = next_byte(&in) % 2;
    const tw_tensor mask = next_tensor(&in, TW_BOOL), values = next_tensor(&in, TW_F32);
    s.mask = &mask;
    s.values = ones ? NULL : &values;
    tw_sparse *a;
    if (accepted(tw_sparse_from_mask(&s, &a)))
        check_and_free(a);
    if (accepted(tw_sparse_from_dense(&values, &a)))
        check_and_free(a);
    free(mask.data);
    free(values.data);
}

/* With ones for x, a sum counts each target's edges, and attention gives 1 where there are any. */
static void check_graph(const tw_graph *graph, const tw_tensor *edges, const tw_graph_options *o) {
    static double one = 1, degrees[LONGEST], attended[LONGEST], at_x[LONGEST];
    const tw_tensor x = {&one, TW_F64, 3, .shape = {o->sources, 1, 1}},
                    q = {&one, TW_F64, 3, .shape = {o->targets, 1, 1}},
                    sums = tw_tensor_view(degrees, TW_F64, 3, q.shape),
                    out = tw_tensor_view(attended, TW_F64, 3, q.shape),
                    back = tw_tensor_view(at_x, TW_F64, 3, x.shape);
    const tw_aggregation sum = {sizeof sum, TW_SUM, .x = &x};
    REQUIRE(tw_aggregate(graph, &sum, &sums, NULL) == TW_OK);
    REQUIRE(tw_aggregate_gradient(graph, &sum, &q, &back, NULL, NULL) == TW_OK);
    REQUIRE(tw_graph_attention(graph, &(tw_graph_operands){&q, &x, .values = &x}, &out, NULL,
                               NULL) == TW_OK);
    for (int64_t node = 0; node < o->targets; node++)
        REQUIRE(fabs(attended[node] - (degrees[node] > 0)) < 1e-12);
    for (int64_t i = 0, count = edges->shape[1]; i < count; i++) {
        const int64_t *wide = edges->data;
        const int32_t *narrow = edges->data;
        const int64_t source = edges->dtype == TW_I64 ? wide[i] : narrow[i],
                      target = edges->dtype == TW_I64 ? wide[count + i] : narrow[count + i];
        const bool kept = source != target || !o->loops || o->keep_loops;
        degrees[target] -= kept;
        at_x[source] -= kept;
    }
    for (int64_t node = 0; node < LONGEST; node++)
        REQUIRE((node >= o->targets || degrees[node] == (node < o->loops)) &&
                (node >= o->sources || at_x[node] == (node < o->loops)));
}

void fuzz_edges(input in) {
    tw_graph_options o = TW_GRAPH_OPTIONS_INIT;
    int64_t count, *const sizes[] = {&o.sources, &o.targets, &o.loops, &count};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        *sizes[i] = next_number(&in);
    const int64_t rows = (2 + next_byte(&in)) % 4;
    const tw_dtype dtype = (tw_dtype)((TW_I32 + next_byte(&in)) % 9);
    o.remember = next_byte(&in) % 2 != 0;
    o.keep_loops = next_byte(&in) % 2 != 0;
    if (!is_short(count))
        return;
    const tw_tensor edges =
        tw_matrix_view(next_array(&in, rows * count, dtype, true), dtype, rows, count);
    tw_graph *graph;
    if (accepted(tw_graph_from_edges(&edges, &o, NULL, &graph))) {
        if (is_short(o.sources) && is_short(o.targets))
            check_graph(graph, &edges, &o);
        tw_graph_free(graph);
    }
    free(edges.data);
}
