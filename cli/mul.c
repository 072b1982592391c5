/* tilewise mul */
#include "cli.h"

enum { OUTPUT, RIGHT, TRANSPOSE_A, TRANSPOSE_B, ALPHA, BIAS, RELU, FINDINGS };

static tw_sparse *read_a(const arguments *args) {
    tw_sparse *a = read_sparse(args->files[0]), *turned;
    if (!args->values[TRANSPOSE_A])
        return a;
    check(tw_sparse_transpose(a, &turned));
    tw_sparse_free(a);
    return turned;
}

/* Before C is allocated on the word of shapes that may not fit. */
static tw_tensor create_c(const arguments *args, const tw_sparse *a, const tw_tensor *b) {
    const bool right = args->values[RIGHT];
    if (b->rank == 0)
        fail("%s has no dimensions, but B must be a vector, a matrix or a batch", args->files[1]);
    const int summed = b->rank - 1 - (b->rank > 1 && !right);
    const int64_t k = right ? tw_sparse_rows(a) : tw_sparse_columns(a);
    if (b->shape[summed] != k)
        fail("the shapes do not fit: A (%s) has %" PRId64 " %s, but B (%s) has %" PRId64 " %s",
             args->files[0], k, right ? "rows" : "columns", args->files[1], b->shape[summed],
             right ? "columns" : "rows");
    tw_tensor c = *b;
    c.shape[summed] = right ? tw_sparse_columns(a) : tw_sparse_rows(a);
    check(tw_tensor_create(c.dtype, c.rank, c.shape, &c));
    return c;
}

static void swap_last_two(int64_t *end) {
    const int64_t last = end[-1];
    end[-1] = end[-2];
    end[-2] = last;
}

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    tw_epilogue epilogue = TW_EPILOGUE_INIT;
    epilogue.alpha = real_option(args, ALPHA, 1);
    epilogue.min = args->values[RELU] ? 0 : -INFINITY;

    load_findings(args->values[FINDINGS], false);
    tw_sparse *a = read_a(args);
    tw_tensor b = read_tensor(args->files[1]), bias = {0};
    convert(&b, computed_in(b.dtype));
    if (args->values[TRANSPOSE_B] && b.rank > 1) {
        swap_last_two(b.shape + b.rank);
        swap_last_two(b.strides + b.rank);
    }
    if (args->values[BIAS]) {
        bias = read_tensor(args->values[BIAS]);
        convert(&bias, b.dtype);
        if (bias.rank == 2 && bias.shape[1] == 1)
            bias.rank = 1; /* as Matrix Market holds a vector */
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
    .options = {[OUTPUT] = {"output", 'o', "FILE", "where C goes: .npy or .mtx, then .gz or not"},
                [RIGHT] = {"right", 0, NULL, "C = B A, not A B"},
                [TRANSPOSE_A] = {"transpose-a", 0, NULL, "use the transpose of A"},
                [TRANSPOSE_B] = {"transpose-b", 0, NULL, "use the transpose of B"},
                [ALPHA] = {"alpha", 0, "X", "scale the product"},
                [BIAS] = {"bias", 0, "FILE", "add a vector along the dimension that A gives"},
                [RELU] = {"relu", 0, NULL, "replace negative results by 0"},
                [FINDINGS] = {"findings", 0, "FILE",
                              "follow what 'tilewise plan --effort measure' found"}}};
