/* tilewise sddmm */
#include "cli.h"

enum { OUTPUT, TRANSPOSE_Y, SCALE, DTYPE, SOFTMAX };

/* Scores keep at least f32's precision: only the weights are rounded to dtype. */
static tw_sparse *weigh(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y, tw_dtype dtype,
                        double scale) {
    tw_sparse *scores, *weights, *rounded;
    check(tw_sddmm(a, x, y, x->dtype == TW_F64 || dtype == TW_F64 ? TW_F64 : TW_F32, 1, NULL,
                   &scores));
    check(tw_softmax(scores, scale, NULL, &weights));
    tw_sparse_free(scores);
    check(tw_sparse_cast(weights, dtype, &rounded));
    tw_sparse_free(weights);
    return rounded;
}

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    const double scale = real_option(args, SCALE, 1);
    const tw_dtype dtype = dtype_option(args, DTYPE);
    tw_sparse *a = read_sparse(args->files[0]), *result;
    tw_tensor x = read_tensor(args->files[1]), y = read_tensor(args->files[2]);
    const tw_dtype first = computed_in(x.dtype), second = computed_in(y.dtype);
    const tw_dtype both = tw_dtype_size(first) > tw_dtype_size(second) ? first : second;
    convert(&x, both);
    convert(&y, both);
    if (args->values[TRANSPOSE_Y])
        y = tw_tensor_transpose(&y);
    if (args->values[SOFTMAX])
        result = weigh(a, &x, &y, dtype ? dtype : both, scale);
    else
        check(tw_sddmm(a, &x, &y, dtype, scale, NULL, &result));
    tw_sparse_free(a);
    check(tw_sparse_write(output, result));
    tw_sparse_free(result);
    tw_tensor_free(&x);
    tw_tensor_free(&y);
}

const command sddmm_command = {
    .name = "sddmm",
    .synopsis = "A X Y -o S [OPTIONS]",
    .summary = "Multiply dense X by dense Y, only where a sparse matrix A has entries.",
    .details = "A's values are ignored. The product is computed in the wider of X's and Y's types.",
    .fewest_files = 3,
    .most_files = 3,
    .run = run,
    .options = {
        [OUTPUT] = {"output", 'o', "FILE", "where S goes: .mtx, or dense as .npy; then .gz or not",
                    WRITTEN},
        [TRANSPOSE_Y] = {"transpose-y", 0, NULL, "use the transpose of Y"},
        [SCALE] = {"scale", 0, "X", "scale the product"},
        [DTYPE] = {"out-dtype", 0, "TYPE", "round S to f64, f32, f16 or bf16"},
        [SOFTMAX] = {"softmax", 0, NULL, "make S the softmax of each of the product's rows"}}};
