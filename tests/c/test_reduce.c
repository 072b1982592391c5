/* Reductions on operands between guard pages, on every instruction set. Terms are small integers,
 * so that most results are exact. The Python tests cover ranks, accuracy and the planner's choices.
 */
#include <jansson.h>
#include <string.h>

#include "support.h"
#include "tensor/element.h"

static double term_for(tw_reduce_op op, tw_dtype dtype) {
    if (op == TW_ALL || op == TW_ANY || dtype == TW_BOOL)
        return (random_below(60) == 0) == (op == TW_ANY || op == TW_MAX);
    if (dtype >= TW_U8)
        return op == TW_PROD ? 1 : (double)random_below(10);
    return op == TW_PROD ? (double)(1 - 2 * random_below(2)) : (double)(random_below(19) - 9);
}

static double answer_for(tw_reduce_op op, const tw_tensor *x, int64_t column) {
    double sum = 0, squares = 0, product = 1, least = INFINITY, most = -INFINITY, exps = 0,
           nonzero = 0;
    const double rows = (double)x->shape[0];
    for (int64_t row = 0; row < x->shape[0]; row++) {
        const double term = get(x, row, column);
        sum += term;
        squares += term * term;
        product *= term;
        least = fmin(least, term);
        most = fmax(most, term);
        exps += op == TW_LOGSUMEXP ? exp(term) : 0;
        nonzero += term != 0;
    }
    return (double[]){sum,  squares,   sum / rows,      product,    least,
                      most, log(exps), nonzero == rows, nonzero > 0}[op - TW_SUM];
}

static void assert_counts_reported(const tw_plan *plan, const tw_check *check) {
    char *text;
    OK(tw_plan_describe(plan, TW_JSON, &text));
    json_t *report = json_loads(text, 0, NULL);
    assert_int_equal(json_integer_value(json_object_get(report, "exchange_bytes")),
                     check->exchange_bytes);
    assert_int_equal(json_integer_value(json_object_get(report, "peak_tile_bytes")),
                     check->peak_tile_bytes);
    json_decref(report);
    tw_text_free(text);
    OK(tw_plan_describe(plan, TW_SVG, &text));
    assert_non_null(strstr(text, "</svg>"));
    tw_text_free(text);
}

/* Reduces the rows. With a target, the run is a checked one. */
static void check_columns(tw_reduce_op op, tw_dtype dtype, int64_t rows, int64_t columns,
                          layout how, const tw_target *target, const tw_tensor *placement) {
    const tw_dtype natural = tw_reduce_dtype(op, dtype);
    matrix x = random_matrix(dtype, rows, columns, how);
    matrix y = random_matrix(tw_dtype_size(natural) == 2 ? TW_F32 : natural, 1, columns,
                             (layout)random_below(LAYOUTS));
    for (int64_t i = 0; i < rows * columns; i++)
        put(&x.tensor, i / columns, i % columns, term_for(op, dtype));
    const tw_reduction r = {sizeof r, op, 0, 1, &x.tensor, &y.tensor, NAN, 0, placement, NULL};
    tw_plan *plan;
    OK(tw_plan_reduce(&r, 1, &(tw_reduce_options){sizeof(tw_reduce_options), target, -1, 0},
                      &plan));
    tw_check check = {0};
    tw_run_options run = {sizeof run, .workspace_bytes = tw_plan_workspace_bytes(plan, 0),
                          .check = target ? &check : NULL};
    guarded workspace = guard(run.workspace_bytes, true);
    run.workspace = memset(workspace.data, 0xff, run.workspace_bytes);
    OK(tw_run_reduce(plan, &x.tensor, &y.tensor, &run));
    for (int64_t column = 0; column < columns; column++) {
        const double got = get(&y.tensor, 0, column), wanted = answer_for(op, &x.tensor, column);
        const double error = op != TW_MEAN && op != TW_LOGSUMEXP ? 0
                             : y.tensor.dtype == TW_F32          ? 2e-6
                                                                 : 1e-12;
        if (!(fabs(got - wanted) <= error))
            fail_msg("%s of %ld x %ld %s in layout %d: column %ld is %.17g, not %.17g",
                     tw_reduce_op_name(op), rows, columns, tw_dtype_name(dtype), how, column, got,
                     wanted);
    }
    if (target)
        assert_counts_reported(plan, &check);
    unguard(workspace);
    tw_plan_free(plan);
    free_matrix(&x);
    free_matrix(&y);
}

TEST(every_tail_for_every_operation_and_type) {
    seed(7);
    for (tw_reduce_op op = TW_SUM; op <= TW_ANY; op++) {
        for (tw_dtype dtype = TW_F32; dtype <= TW_U64; dtype++) {
            for (int64_t n = 1; n <= (tw_is_real(dtype) ? 150 : 70);
                 n += tw_is_real(dtype) ? 1 : 1 + random_below(4)) {
                check_columns(op, dtype, 1 + n % 19, n,
                              (layout)(n % 2 ? PADDED : random_below(LAYOUTS)), NULL, NULL);
                check_columns(op, dtype, n, 1 + n % 19,
                              (layout)(n % 3 ? BY_COLUMNS : random_below(LAYOUTS)), NULL, NULL);
            }
        }
    }
}

TEST(random_plans_on_any_target) {
    tw_target *targets[2];
    OK(tw_set_num_threads(5));
    OK(tw_target_open("host", &targets[0]));
    OK(tw_target_open("ipu-mk2", &targets[1]));
    OK(tw_set_num_threads(0));
    for (int trial = 0; trial < 120; trial++) {
        seed(trial);
        const tw_reduce_op op = TW_SUM + (tw_reduce_op)random_below(TW_ANY);
        const int64_t columns = 1 + random_below(1 << random_below(12)),
                      rows = 3 + random_below(60000 / columns);
        int32_t tiles[3];
        for (int i = 0; i < TW_COUNT_OF(tiles); i++)
            tiles[i] = (int32_t)random_below(5);
        const tw_tensor placement = tw_matrix_view(tiles, TW_I32, 3, 1);
        check_columns(op, trial % 2 ? (trial % 3 ? TW_F32 : TW_BF16) : TW_F64, rows, columns,
                      (layout)random_below(LAYOUTS), targets[trial % 2],
                      trial % 5 ? NULL : &placement);
    }
    tw_target_free(targets[0]);
    tw_target_free(targets[1]);
}

TEST(a_job_of_several_and_its_refusals) {
    double data[6] = {1, 2, 3, 4, 5, 6}, results[6] = {0};
    const tw_tensor x = tw_matrix_view(data, TW_F64, 2, 3);
    tw_tensor outs[6];
    tw_reduction job[6];
    for (int i = 0; i < TW_COUNT_OF(job); i++) {
        outs[i] = tw_tensor_view(&results[i], TW_F64, 0, NULL);
        job[i] = (tw_reduction){
            sizeof *job, TW_SUM + (tw_reduce_op)i, 0, 3, &x, &outs[i], NAN, 0, NULL, NULL};
    }
    OK(tw_reduce(job, 6, NULL));
    assert_memory_equal(results, ((double[]){21, 91, 3.5, 720, 1, 6}), sizeof results);
    OK(tw_reduce(NULL, 0, NULL));

    tw_plan *plan;
    OK(tw_plan_reduce(job, 1, NULL, &plan));
    const tw_tensor turned = tw_tensor_transpose(&x);
    REFUSED(tw_run_reduce(plan, &turned, outs, NULL), TW_ERROR_VALUE, "were planned");
    REFUSED(tw_run_matmul(plan, &x, &x, NULL, NULL), TW_ERROR_VALUE, "made for reduce");
    tw_plan_free(plan);
    outs[5].data = &data[5];
    REFUSED(tw_reduce(job, 6, NULL), TW_ERROR_OVERLAP, "overlaps");
    job[1].axes = 4;
    REFUSED(tw_reduce(job, 6, NULL), TW_ERROR_VALUE, "reduction 1: axis 2 is out of range");
    job[0].axes = 1;
    REFUSED(tw_reduce(job, 1, NULL), TW_ERROR_VALUE, "shape (), but the reduction gives (3,)");
    REFUSED(tw_reduce(NULL, 1, NULL), TW_ERROR_VALUE, "NULL");
}

int test_reduce(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_tail_for_every_operation_and_type),
                                       cmocka_unit_test(random_plans_on_any_target),
                                       cmocka_unit_test(a_job_of_several_and_its_refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
