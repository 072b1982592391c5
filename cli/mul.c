/* tilewise mul */
#include "mul.h"

enum { FINDINGS = MUL_OPTION_COUNT };

tw_epilogue epilogue_option(const arguments *args) {
    tw_epilogue epilogue = TW_EPILOGUE_INIT;
    epilogue.alpha = real_option(args, ALPHA, 1);
    epilogue.min = args->values[RELU] ? 0 : -INFINITY;
    return epilogue;
}

static tw_sparse *read_a(const arguments *args) {
    tw_sparse *a = read_sparse(args->files[0]), *transposed;
    if (!args->values[TRANSPOSE_A])
        return a;
    check(tw_sparse_transpose(a, &transposed));
    tw_sparse_free(a);
    return transposed;
}

static void swap_last_two(int64_t *end) {
    const int64_t last = end[-1];
    end[-1] = end[-2];
    end[-2] = last;
}

tw_tensor read_b(const arguments *args, tw_file_share *share) {
    tw_tensor b = read_tensor_share(args->files[1], share);
    if (b.rank == 0)
        fail("%s has no dimensions, but B must be a vector, a matrix or a batch", args->files[1]);
    convert(&b, computed_in(b.dtype));
    if (args->values[TRANSPOSE_B] && b.rank > 1) {
        swap_last_two(b.shape + b.rank);
        swap_last_two(b.strides + b.rank);
    }
    return b;
}

tw_tensor read_bias(const arguments *args, tw_dtype dtype, tw_file_share *share) {
    tw_tensor bias = read_tensor_share(args->values[BIAS], share);
    convert(&bias, dtype);
    if (bias.rank == 2 && bias.shape[1] == 1)
        bias.rank = 1; /* as Matrix Market holds a vector */
    return bias;
}

int summed_axis(const arguments *args, const tw_tensor *b) {
    return b->rank - 1 - (b->rank > 1 && !args->values[RIGHT]);
}

void check_lengths(const arguments *args, int64_t k, int64_t length) {
    const bool right = args->values[RIGHT];
    if (length != k)
        fail("the shapes do not fit: A (%s) has %" PRId64 " %s, but B (%s) has %" PRId64 " %s",
             args->files[0], k, right ? "rows" : "columns", args->files[1], length,
             right ? "columns" : "rows");
}

/* The shapes are checked before C is allocated. */
static tw_tensor create_c(const arguments *args, const tw_sparse *a, const tw_tensor *b) {
    const bool right = args->values[RIGHT];
    const int summed = summed_axis(args, b);
    check_lengths(args, right ? tw_sparse_rows(a) : tw_sparse_columns(a), b->shape[summed]);
    tw_tensor c = *b;
    c.shape[summed] = right ? tw_sparse_columns(a) : tw_sparse_rows(a);
    check(tw_tensor_create(c.dtype, c.rank, c.shape, &c));
    return c;
}

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    tw_epilogue epilogue = epilogue_option(args);

    load_findings(args->values[FINDINGS], false);
    tw_sparse *a = read_a(args);
    tw_tensor b = read_b(args, NULL), bias = {0};
    if (args->values[BIAS]) {
        bias = read_bias(args, b.dtype, NULL);
        epilogue.bias = &bias;
    }
    tw_tensor c = create_c(args, a, &b);
    check(tw_matmul(a, args->values[RIGHT] ? TW_RIGHT : TW_LEFT, &b, &c, &epilogue, NULL));
    check(tw_tensor_write(output, &c));
    tw_sparse_free(a);
    tw_tensor_free(&b);
    tw_tensor_free(&bias);
    tw_tensor_free(&c);
}

const command mul_command = {
    .name = "mul",
    .synopsis = "A B -o C [OPTIONS]",
    .summary = "Multiply a sparse matrix A by a dense vector, matrix or batch B.",
    .details =
        "Inputs are Matrix Market, smtx or npy files, gzipped or not. The product is computed\n"
        "in B's type: f32 or f16 for an npy file of those, and otherwise f64. f16 sums in f32.",
    .fewest_files = 2,
    .most_files = 2,
    .run = run,
    .options = {MUL_OPTIONS, [FINDINGS] = {"findings", 0, "FILE",
                                           "follow what 'tilewise plan --effort measure' found",
                                           READ}}};
