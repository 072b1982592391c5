/* A pruned layer, y = relu(x W^T + bias), planned once and run on a batch of two.
 *
 *     cc layer.c $(pkg-config --cflags --libs tilewise) */
#include <stdio.h>
#include <stdlib.h>

#include <tilewise.h>

static void check(tw_status status) {
    if (status != TW_OK) {
        fprintf(stderr, "%s\n", tw_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    /* W = [1 0 2]
     *     [0 -3 0] */
    int32_t pointers[] = {0, 2, 3}, columns[] = {0, 2, 1};
    float values[] = {1, 2, -3};
    tw_sparse_arrays arrays = {.format = TW_CSR,
                               .rows = 2,
                               .columns = 3,
                               .count = 3,
                               .index_type = TW_I32,
                               .value_type = TW_F32,
                               .outer = pointers,
                               .inner = columns,
                               .values = values};
    tw_sparse *w, *w_transposed;
    check(tw_sparse_from_arrays(&arrays, NULL, &w));
    check(tw_sparse_transpose(w, &w_transposed));

    float x[2][3] = {{1, 1, 1}, {4, 5, 6}}, y[2][2] = {{0}}, bias[] = {0.5F, 10};
    tw_tensor x_view = tw_matrix_view(x, TW_F32, 2, 3), y_view = tw_matrix_view(y, TW_F32, 2, 2);
    tw_tensor bias_view = tw_tensor_view(bias, TW_F32, 1, (int64_t[]){2});
    tw_plan *plan;
    check(tw_plan_matmul(w_transposed, TW_RIGHT, &x_view, &y_view, NULL, &plan));
    tw_sparse_free(w);
    tw_sparse_free(w_transposed);

    tw_epilogue epilogue = TW_EPILOGUE_INIT;
    epilogue.bias = &bias_view;
    epilogue.min = 0;
    check(tw_run_matmul(plan, &x_view, &y_view, &epilogue, NULL));
    printf("%g %g\n%g %g\n", y[0][0], y[0][1], y[1][0], y[1][1]);
    tw_plan_free(plan);
    return 0;
}
