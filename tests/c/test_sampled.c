/* Sampled products, softmax, attention and partitions, on operands between guard pages. */
#include <stdlib.h>
#include <string.h>

#include "kernel/kernel.h"
#include "support.h"
#include "tensor/element.h"

static double tolerance_of(tw_dtype dtype) {
    return dtype == TW_F64 ? 1e-12 : dtype == TW_F32 ? 1e-4 : 1e-2;
}

static double dot(const tw_tensor *x, int64_t row, const tw_tensor *y, int64_t other) {
    double sum = 0;
    for (int64_t d = 0; d < x->shape[1]; d++)
        sum += get(x, row, d) * get(y, other, d);
    return sum;
}

/* Y is given by its rows. */
static void check_samples(const tw_sparse *s, const tw_tensor *x, const tw_tensor *y) {
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    OK(tw_sparse_csr(s, &pointers, &columns, &values));
    for (int64_t row = 0; row < x->shape[0]; row++) {
        for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++) {
            const double wanted = dot(x, row, y, columns[entry]);
            assert_true(fabs(tw_get_real(values, x->dtype, entry) - wanted) <=
                        tolerance_of(x->dtype) * (1 + fabs(wanted)));
        }
    }
}

static void check_softmax(const tw_sparse *scores) {
    tw_sparse *weights, *gradient;
    OK(tw_softmax(scores, 1, NULL, &weights));
    OK(tw_softmax_gradient(weights, scores, 1, NULL, &gradient));
    const tw_dtype dtype = tw_sparse_dtype(scores);
    const int64_t *pointers;
    const void *x, *p, *g;
    OK(tw_sparse_csr(scores, &pointers, NULL, &x));
    OK(tw_sparse_csr(weights, NULL, NULL, &p));
    OK(tw_sparse_csr(gradient, NULL, NULL, &g));
    for (int64_t row = 0; row < tw_sparse_rows(scores); row++) {
        double total = 0, mean = 0;
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++) {
            total += exp(tw_get_real(x, dtype, i));
            mean += tw_get_real(p, dtype, i) * tw_get_real(x, dtype, i);
        }
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++) {
            const double score = tw_get_real(x, dtype, i), weight = tw_get_real(p, dtype, i);
            assert_true(fabs(weight - exp(score) / total) <= tolerance_of(dtype));
            assert_true(fabs(tw_get_real(g, dtype, i) - weight * (score - mean)) <=
                        9 * tolerance_of(dtype));
        }
    }
    tw_sparse_free(weights);
    tw_sparse_free(gradient);
}

static tw_run_options guarded_run(const tw_plan *plan, guarded *workspace) {
    tw_run_options run = TW_RUN_OPTIONS_INIT;
    run.workspace_bytes = tw_plan_workspace_bytes(plan, 0);
    *workspace = guard(run.workspace_bytes, true);
    run.workspace = memset(workspace->data, 0xff, run.workspace_bytes);
    return run;
}

TEST(every_sampling_kernel_at_every_depth) {
    tw_isa isa;
    OK(tw_host_isa(&isa));
    for (int trial = 0; trial < 600; trial++) {
        seed(trial);
        const int64_t m = 1 + random_below(50), k = 1 + random_below(50), depth = 1 + trial % 300;
        const tw_dtype dtype = (tw_dtype)(TW_F32 + random_below(4));
        const tw_dtype real = dtype == TW_F16 ? TW_F32 : dtype;
        const tw_kernel *kernel = tw_kernel_at(
            &(tw_kernel_query){tw_usable_features(isa), real, real, true}, (int)random_below(9));
        const tw_kernel_name name = kernel ? tw_name_kernel(kernel) : (tw_kernel_name){""};
        tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
        options.kernel = name.text;
        options.bands = random_below(tw_min(k, 3) + 1);
        options.passes = depth > 64 ? random_below(3) : 0;
        options.strips = (tw_strips)random_below(4);
        tw_sparse *a = random_sparse(m, k, 0.4, (pattern_kind)random_below(PATTERNS)), *result;
        matrix x = random_matrix(dtype, m, depth, (layout)random_below(LAYOUTS));
        matrix y = random_matrix(dtype, k, depth, (layout)random_below(LAYOUTS));
        const tw_tensor turned = tw_tensor_transpose(&y.tensor);
        tw_plan *plan;
        OK(tw_plan_sddmm(a, &x.tensor, &turned, 0, &options, &plan));
        tw_sparse_free(a);
        guarded workspace;
        const tw_run_options run = guarded_run(plan, &workspace);
        OK(tw_run_sddmm(plan, &x.tensor, &turned, 1, &run, &result));
        tw_plan_free(plan);
        check_samples(result, &x.tensor, &y.tensor);
        check_softmax(result);
        unguard(workspace);
        tw_sparse_free(result);
        free_matrix(&x);
        free_matrix(&y);
    }
}

enum { Q, K, V, OUT, MOST_BLOCKS = 130 };

static void check_query(const matrix *x, const bool *blocks, const tw_attention_options *options,
                        int64_t query) {
    double weights[MOST_BLOCKS], total = 0;
    for (int64_t key = 0; key < x[K].tensor.shape[0]; key++) {
        const bool seen =
            blocks[key / options->block_columns] && (!options->causal || key <= query);
        total += weights[key] = seen ? exp(dot(&x[Q].tensor, query, &x[K].tensor, key) / 4) : 0;
    }
    for (int64_t d = 0; d < x[V].tensor.shape[1]; d++) {
        double sum = 0;
        for (int64_t key = 0; total > 0 && key < x[K].tensor.shape[0]; key++)
            sum += weights[key] / total * get(&x[V].tensor, key, d);
        assert_true(fabs(get(&x[OUT].tensor, query, d) - sum) <= tolerance_of(x[OUT].tensor.dtype));
    }
}

TEST(random_attention) {
    static bool blocks[MOST_BLOCKS][MOST_BLOCKS];
    for (int trial = 0; trial < 80; trial++) {
        seed(trial);
        const int64_t queries = 1 + random_below(MOST_BLOCKS), keys = 1 + random_below(MOST_BLOCKS);
        const int64_t depth = 1 + random_below(40), value_depth = 1 + random_below(40);
        const tw_dtype dtype = (tw_dtype)(TW_F32 + random_below(4));
        const tw_attention_options options = {sizeof options, 1 << random_below(7),
                                              1 + random_below(40), trial % 2, .scale = 0.25};
        for (int i = 0; i < MOST_BLOCKS * MOST_BLOCKS; i++)
            blocks[i / MOST_BLOCKS][i % MOST_BLOCKS] = random_below(2);
        tw_tensor mask = tw_matrix_view(blocks, TW_BOOL, tw_ceil_div(queries, options.block_rows),
                                        tw_ceil_div(keys, options.block_columns));
        mask.strides[0] = MOST_BLOCKS;
        matrix x[OUT + 1];
        for (int i = Q; i <= OUT; i++)
            x[i] = random_matrix(dtype, i == Q || i == OUT ? queries : keys,
                                 i < V ? depth : value_depth, (layout)random_below(LAYOUTS));
        tw_plan *plan;
        OK(tw_plan_attention(&x[Q].tensor, &x[K].tensor, &x[V].tensor, &mask, &x[OUT].tensor,
                             &options, &plan));
        guarded workspace;
        const tw_run_options run = guarded_run(plan, &workspace);
        OK(tw_run_attention(plan, &x[Q].tensor, &x[K].tensor, &x[V].tensor, &x[OUT].tensor, &run));
        for (int64_t query = 0; query < queries; query++)
            check_query(x, blocks[query / options.block_rows], &options, query);
        for (int i = Q; i <= OUT; i++)
            free_matrix(&x[i]);
        unguard(workspace);
        tw_plan_free(plan);
    }
}

static tw_status deal_in_turn(void *offset, const tw_hypergraph *hypergraph,
                              const tw_partition_goal *goal, int32_t *parts) {
    for (int64_t v = 0; v < hypergraph->vertices; v++)
        parts[v] = (int32_t)(v % goal->parts) + *(const int *)offset;
    return TW_OK;
}

TEST(the_built_in_partitioner_and_a_callers) {
    seed(1);
    tw_sparse *a = random_sparse(900, 900, 0.02, BANDED);
    int offset = 0;
    const tw_partitioner own = {deal_in_turn, &offset};
    tw_partition_options options = TW_PARTITION_OPTIONS_INIT;
    tw_partition_score scores[2];
    tw_tensor partition;
    for (int i = 0; i < 2; i++, options.partitioner = &own) {
        OK(tw_partition(a, 6, &options, &partition));
        OK(tw_score_partition(a, &partition, NULL, &scores[i]));
        tw_tensor_free(&partition);
    }
    assert_true(scores[0].imbalance <= 0.05 && 4 * scores[0].cut < scores[1].cut);

    matrix b = random_matrix(TW_F32, 900, 9, BY_ROWS), c = random_matrix(TW_F32, 900, 9, BY_ROWS);
    tw_matmul_options planning = TW_MATMUL_OPTIONS_INIT;
    planning.strips = TW_COLUMN_STRIPS;
    planning.partitioner = &own;
    assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, NULL, &planning));
    offset = 1;
    REFUSED(tw_partition(a, 6, &options, &partition), TW_ERROR_VALUE, "vertex 5 in part 6");
    free_matrix(&b);
    free_matrix(&c);
    tw_sparse_free(a);
}

int test_sampled(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_sampling_kernel_at_every_depth),
                                       cmocka_unit_test(random_attention),
                                       cmocka_unit_test(the_built_in_partitioner_and_a_callers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
