/* tilewise plan */
#include <string.h>

#include "cli.h"

/* clang-format off */
enum {
    OP, WIDTH, BATCH, RIGHT, DTYPE, PARTIALS, TARGET, EFFORT, FINDINGS, MEMORY, NO_REORDER,
    PARTITION, BLOCK_SIZE, STRIPS, KERNEL, PASSES, N_SPLIT, K_SPLIT, BANDS, PANEL, BLOCK_ROWS,
    TRACE, JSON, SVG
};
/* clang-format on */

static int64_t pin(const arguments *args, int option) {
    return integer_option(args, option, 1, INT32_MAX, 0);
}

static tw_matmul_options take_options(const arguments *args) {
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    const char *effort = args->values[EFFORT] ? args->values[EFFORT] : "estimate";
    if (strcmp(effort, "estimate") != 0 && strcmp(effort, "measure") != 0)
        fail_usage(args->command, "--effort takes estimate or measure, not '%s'", effort);
    options.effort = strcmp(effort, "measure") == 0 ? TW_MEASURE : TW_ESTIMATE;
    if (args->values[FINDINGS] && options.effort != TW_MEASURE)
        fail_usage(args->command, "--findings goes with --effort measure");
    options.memory_proportion = real_option(args, MEMORY, 0);
    if (args->values[MEMORY] && (options.memory_proportion <= 0 || options.memory_proportion > 1))
        fail_usage(args->command,
                   "--memory-proportion takes a share above 0 and at most 1, not '%s'",
                   args->values[MEMORY]);
    options.partials = dtype_option(args, PARTIALS);
    options.reorder = !args->values[NO_REORDER];
    options.trace = args->values[TRACE] != NULL;
    options.kernel = args->values[KERNEL];
    options.block_size = pin(args, BLOCK_SIZE);
    options.strips = strips_option(args, STRIPS);
    options.passes = pin(args, PASSES);
    options.n_split = pin(args, N_SPLIT);
    options.k_split = pin(args, K_SPLIT);
    options.bands = pin(args, BANDS);
    options.panel = pin(args, PANEL);
    options.block_rows = pin(args, BLOCK_ROWS);
    return options;
}

static tw_plan *plan_matmul(const arguments *args, const tw_sparse *a, int64_t n, tw_dtype dtype,
                            const tw_matmul_options *options) {
    const int64_t batch = integer_option(args, BATCH, 0, TW_MAX_PLANNED_WIDTH, 1);
    const int64_t rows = tw_sparse_rows(a), columns = tw_sparse_columns(a);
    const bool right = args->values[RIGHT];
    const tw_tensor b =
        tw_tensor_view(NULL, dtype, 3, (int64_t[]){batch, right ? n : columns, right ? rows : n});
    const tw_tensor c =
        tw_tensor_view(NULL, dtype, 3, (int64_t[]){batch, right ? n : rows, right ? columns : n});
    tw_plan *plan;
    check(tw_plan_matmul(a, right ? TW_RIGHT : TW_LEFT, &b, &c, options, &plan));
    return plan;
}

static tw_plan *plan_sddmm(const tw_sparse *a, int64_t depth, tw_dtype dtype,
                           const tw_matmul_options *options) {
    const tw_tensor x = tw_matrix_view(NULL, dtype, tw_sparse_rows(a), depth);
    const tw_tensor y = tw_matrix_view(NULL, dtype, depth, tw_sparse_columns(a));
    tw_plan *plan;
    check(tw_plan_sddmm(a, &x, &y, dtype, options, &plan));
    return plan;
}

static void run(const arguments *args) {
    const int64_t n = integer_option(args, WIDTH, 0, TW_MAX_PLANNED_WIDTH, 256);

    const tw_dtype dtype = args->values[DTYPE] ? dtype_option(args, DTYPE) : TW_F32;
    const char *op = args->values[OP] ? args->values[OP] : "matmul";
    const bool sampled = strcmp(op, "sddmm") == 0;
    if (!sampled && strcmp(op, "matmul") != 0)
        fail_usage(args->command, "--op takes matmul or sddmm, not '%s'", op);
    if (sampled && (args->values[BATCH] || args->values[RIGHT]))
        fail_usage(args->command, "--batch and --right go with --op matmul");
    tw_matmul_options options = take_options(args);
    tw_target *target = open_target(args->values[TARGET]);
    options.target = target;
    const bool may_save = load_findings(args->values[FINDINGS], true);

    tw_sparse *a = read_sparse(args->files[0]);
    tw_tensor partition = {0};
    if (args->values[PARTITION]) {
        check(tw_partition_read(args->values[PARTITION], &partition));
        options.partition = &partition;
    }
    tw_plan *plan =
        sampled ? plan_sddmm(a, n, dtype, &options) : plan_matmul(args, a, n, dtype, &options);
    tw_tensor_free(&partition);
    if (args->values[FINDINGS] && may_save)
        check(tw_findings_save(args->values[FINDINGS]));
    explain(plan, true, args->values[JSON], args->values[SVG]);
    tw_plan_free(plan);
    tw_sparse_free(a);
    tw_target_free(target);
}

const command plan_command = {
    .name = "plan",
    .synopsis = "A [OPTIONS]",
    .summary = "Show how a product with a sparse matrix A is cut over a target.",
    .details =
        "The options from --block-size to --block-rows pin a choice, under the name that the\n"
        "report gives it. Predicted times are modelled.",
    .fewest_files = 1,
    .most_files = 1,
    .run = run,
    .options = {
        [OP] = {"op", 0, "NAME", "matmul (the default) or sddmm"},
        [WIDTH] = {"columns", 'n', "N", "B's columns, its rows with --right, or the depth (256)"},
        [BATCH] = {"batch", 0, "N", "matrices in B (1)"},
        [RIGHT] = {"right", 0, NULL, "C = B A, not A B"},
        [DTYPE] = {"dtype", 0, "TYPE", "f32 (the default), f64, f16 or bf16"},
        [PARTIALS] = {"partials", 0, "TYPE", "of partial results (f32, or f64 for f64)"},
        [TARGET] = {"target", 0, "TARGET", "host (the default), ipu-mk2 or a JSON file", READ},
        [EFFORT] = {"effort", 0, "EFFORT", "estimate (the default), or measure the best few"},
        [FINDINGS] = {"findings", 0, "FILE", "follow earlier measurements, and add to them",
                      WRITTEN},
        [MEMORY] = {"memory-proportion", 0, "SHARE", "of a tile to fill (0.6 if it has no caches)"},
        [NO_REORDER] = {"no-reorder", 0, NULL, "keep nearly empty rows and columns in their order"},
        [PARTITION] = {"partition", 0, "FILE", "a ready-made part for each strip", READ},
        [BLOCK_SIZE] = {"block-size", 0, "N", "the side of A's blocks: 1, 4, 8 or 16"},
        [STRIPS] = {"strips", 0, "WHICH", "that the partitioner assigns: rows, columns or none"},
        [KERNEL] = {"kernel", 0, "NAME", "a kernel, or a family such as sparse or dense"},
        [PASSES] = {"passes", 0, "N", "over B's columns, one after another"},
        [N_SPLIT] = {"n-split", 0, "N", "slices of B's columns"},
        [K_SPLIT] = {"k-split", 0, "N", "ranges of bands that go to different tiles"},
        [BANDS] = {"bands", 0, "N", "of A's columns"},
        [PANEL] = {"panel", 0, "N", "columns that a tile works on at a time"},
        [BLOCK_ROWS] = {"block-rows", 0, "N", "rows that a tile works on at a time"},
        [TRACE] = {"trace", 0, NULL, "list every candidate with its cost"},
        [JSON] = {"json", 0, NULL, "print JSON"},
        [SVG] = {"svg", 0, "FILE", "draw the pattern, its bands and each tile's load", WRITTEN}}};
