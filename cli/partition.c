/* tilewise partition */
#include "cli.h"

enum { PARTS, OUTPUT, STRIPS, BLOCK_SIZE, IMBALANCE, SEED, HYPERGRAPH, SCORE };

static void run(const arguments *args) {
    if (args->values[PARTS] ? args->values[SCORE] != NULL
                            : !args->values[SCORE] && !args->values[HYPERGRAPH])
        fail_usage(args->command, "give --parts or --score, or else --hypergraph");
    if (args->values[OUTPUT] && !args->values[PARTS])
        fail_usage(args->command, "--output goes with --parts");
    const int64_t parts = integer_option(args, PARTS, 1, TW_MAX_TILES, 0);
    tw_partition_options options = TW_PARTITION_OPTIONS_INIT;
    options.strips = args->values[STRIPS] ? strips_option(args, STRIPS) : options.strips;
    options.block_size = integer_option(args, BLOCK_SIZE, 1, 16, options.block_size);
    options.imbalance = real_option(args, IMBALANCE, options.imbalance);
    options.seed = (uint64_t)integer_option(args, SEED, 0, INT64_MAX, 0);

    tw_sparse *a = read_sparse(args->files[0]);
    tw_tensor partition = {0};
    if (parts || args->values[SCORE]) {
        tw_partition_score score;
        check(parts ? tw_partition(a, parts, &options, &partition)
                    : tw_partition_read(args->values[SCORE], &partition));
        check(tw_score_partition(a, &partition, &options, &score));
        if (args->values[OUTPUT])
            check(tw_partition_write(args->values[OUTPUT], &partition));
        /* A file that is written as a stream may be the standard output. */
        FILE *log = is_stream(args->values[OUTPUT]) || is_stream(args->values[HYPERGRAPH]) ? stderr
                                                                                           : stdout;
        fprintf(log, "parts      %" PRId64 "\ncut        %" PRId64 "\nimbalance  %.4f\n",
                score.parts, score.cut, score.imbalance);
    }
    if (args->values[HYPERGRAPH])
        check(tw_hypergraph_write(args->values[HYPERGRAPH], a, &options));
    tw_tensor_free(&partition);
    tw_sparse_free(a);
}

const command partition_command = {
    .name = "partition",
    .synopsis = "A --parts N [OPTIONS]",
    .summary = "Share out a sparse matrix's rows so that parts need few of the same columns.",
    .details =
        "It prints the connectivity cut: over the columns, the parts that need each, less one.\n"
        "Files are in hMETIS's formats; a partition has a number on each line.",
    .fewest_files = 1,
    .most_files = 1,
    .run = run,
    .options = {
        [PARTS] = {"parts", 'k', "N", "how many"},
        [OUTPUT] = {"output", 'o', "FILE", "where the partition goes", WRITTEN},
        [STRIPS] = {"strips", 0, "WHICH", "rows (the default) or columns"},
        [BLOCK_SIZE] = {"block-size", 0, "N", "strips of blocks of side 1, 4, 8 or 16 (1)"},
        [IMBALANCE] = {"imbalance", 0, "SHARE", "by which a part may pass the mean (0.05)"},
        [SEED] = {"seed", 0, "N", "of the random choices (0)"},
        [HYPERGRAPH] = {"hypergraph", 0, "FILE", "write the hypergraph", WRITTEN},
        [SCORE] = {"score", 0, "FILE", "judge this partition instead of making one", READ}}};
