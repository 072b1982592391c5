/* tilewise info */
#include "cli.h"

enum { JSON, TARGET };

static void describe_matrix(const char *path, bool json) {
    tw_sparse *a = read_sparse(path);
    const int64_t rows = tw_sparse_rows(a), columns = tw_sparse_columns(a);
    const int64_t entries = tw_sparse_entries(a), *pointers;
    check(tw_sparse_csr(a, &pointers, NULL, NULL));
    int64_t empty = 0, longest = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t length = pointers[row + 1] - pointers[row];
        empty += length == 0;
        longest = length > longest ? length : longest;
    }
    printf(json ? "{\n  \"rows\": %" PRId64 ",\n  \"columns\": %" PRId64
                  ",\n  \"entries\": %" PRId64
                  ",\n  \"density\": %.15g,\n  \"empty_rows\": %" PRId64
                  ",\n  \"longest_row\": %" PRId64 ",\n  \"dtype\": \"%s\"\n}\n"
                : "rows         %" PRId64 "\ncolumns      %" PRId64 "\nentries      %" PRId64
                  "\ndensity      %.4g\nempty_rows   %" PRId64 "\nlongest_row  %" PRId64
                  "\ndtype        %s\n",
           rows, columns, entries, entries ? (double)entries / (double)(rows * columns) : 0, empty,
           longest, tw_dtype_name(tw_sparse_dtype(a)));
    tw_sparse_free(a);
}

static void describe_target(const char *name, bool json) {
    tw_target *target = open_target(name);
    char *text;
    check(tw_target_describe(target, json ? TW_JSON : TW_TEXT, &text));
    print_text(text);
    tw_target_free(target);
}

static void run(const arguments *args) {
    if (args->file_count && args->values[TARGET])
        fail_usage(args->command, "give a matrix or --target, not both");
    if (args->file_count)
        describe_matrix(args->files[0], args->values[JSON]);
    else
        describe_target(args->values[TARGET], args->values[JSON]);
}

const command info_command = {
    .name = "info",
    .synopsis = "[A] [OPTIONS]",
    .summary = "Describe a sparse matrix, or a target such as this machine.",
    .details =
        "A machine's memory is listed from the nearest level on: one tile's share in bytes, and\n"
        "the bytes a cycle that the cost model assumes.",
    .most_files = 1,
    .run = run,
    .options = {
        [JSON] = {"json", 0, NULL, "print JSON; a target's can be edited and used as one"},
        [TARGET] = {"target", 0, "TARGET", "host (the default), ipu-mk2 or a JSON file", READ}}};
