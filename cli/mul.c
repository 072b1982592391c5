/* tilewise mul */
#include "cli.h"

enum { OUTPUT, RIGHT, TRANSPOSE_A, TRANSPOSE_B, ALPHA, BIAS, RELU };

static tw_dtype computed_in(tw_dtype dtype) {
    return dtype == TW_F32 || dtype == TW_F16 ? TW_F32 : TW_F64;
}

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
    if (b->rank != 1 && b->rank != 2)
        fail("%s has %d dimensions, but B must be a matrix or a vector", args->files[1], b->rank);
    const int summed = right ? b->rank - 1 : 0;
    const int64_t k = right ? tw_sparse_rows(a) : tw_sparse_columns(a);
    if (b->shape[summed] != k)
        fail("the shapes do not fit: A (%s) has %" PRId64 " %s, but B (%s) has %" PRId64 " %s",
             args->files[0], k, right ? "rows" : "columns", args->files[1], b->shape[summed],
             right ? "columns" : "rows");
    int64_t shape[] = {b->shape[0], b->shape[b->rank - 1]};
    shape[summed] = right ? tw_sparse_columns(a) : tw_sparse_rows(a);
    tw_tensor c;
    check(tw_tensor_create(b->dtype, b->rank, shape, &c));
    return c;
}

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    tw_epilogue epilogue = TW_EPILOGUE_INIT;
    epilogue.alpha = real_option(args, ALPHA, 1);
    epilogue.min = args->values[RELU] ? 0 : -INFINITY;

    tw_sparse *a = read_a(args);
    tw_tensor b = read_tensor(args->files[1]), bias = {0};
    convert(&b, computed_in(b.dtype));
    if (args->values[TRANSPOSE_B])
        b = tw_tensor_transpose(&b);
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
    .summary = "Multiply a sparse matrix A by a dense matrix or vector B.",
    .details =
        "Inputs are Matrix Market, smtx or npy files, gzipped or not. The product is computed\n"
        "in B's type: f32 for an npy file of f32 or f16, and otherwise f64.",
    .fewest_files = 2,
    .most_files = 2,
    .run = run,
    .options = {[OUTPUT] = {"output", 'o', "FILE", "where C goes: .npy or .mtx, then .gz or not"},
                [RIGHT] = {"right", 0, NULL, "C = B A, not A B"},
                [TRANSPOSE_A] = {"transpose-a", 0, NULL, "use the transpose of A"},
                [TRANSPOSE_B] = {"transpose-b", 0, NULL, "use the transpose of B"},
                [ALPHA] = {"alpha", 0, "X", "scale the product"},
                [BIAS] = {"bias", 0, "FILE", "add a vector along the dimension that A gives"},
                [RELU] = {"relu", 0, NULL, "replace negative results by 0"}}};
