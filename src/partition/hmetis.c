/* hMETIS's two files: a hypergraph, and a partition. */
#include <stdio.h>

#include "base/memory.h"
#include "io/sink.h"
#include "io/source.h"
#include "partition/partition.h"
#include "partition/partitioner.h"
#include "partition/strips.h"

/* The counts and format 10 (vertices have weights), a line of pins from 1 for each net that has
 * any, and a line for each vertex's weight. */
static void put_hypergraph(tw_sink *sink, const tw_pattern *strips, const tw_pattern *nets) {
    int64_t filled = 0;
    for (int64_t net = 0; net < nets->rows; net++)
        filled += nets->pointers[net + 1] > nets->pointers[net];
    tw_put_text(sink, "%" PRId64 " %" PRId64 " 10\n", filled, strips->rows);
    for (int64_t net = 0; net < nets->rows && !sink->error; net++)
        for (int64_t pin = nets->pointers[net]; pin < nets->pointers[net + 1]; pin++)
            tw_put_text(sink, "%d%c", nets->indices[pin] + 1,
                        pin + 1 < nets->pointers[net + 1] ? ' ' : '\n');
    for (int64_t v = 0; v < strips->rows && !sink->error; v++)
        tw_put_text(sink, "%" PRId64 "\n", strips->pointers[v + 1] - strips->pointers[v]);
}

tw_status tw_hypergraph_write(const char *path, const tw_sparse *a,
                              const tw_partition_options *options) {
    TW_REQUIRE(path);
    tw_strip_view s;
    TW_TRY(tw_open_strips(a, options, &s));
    const tw_pattern *nets = tw_pattern_transpose(s.strips);
    tw_status status = nets ? TW_OK : tw_null_status();
    if (nets) {
        tw_sink sink = tw_open_sink(path, false);
        put_hypergraph(&sink, s.strips, nets);
        status = tw_close_sink(&sink, TW_OK);
    }
    tw_release(s.strips);
    return status;
}

tw_status tw_partition_write(const char *path, const tw_tensor *partition) {
    TW_REQUIRE(path);
    TW_REQUIRE(partition);
    int32_t *numbers = NULL;
    int64_t parts;
    tw_status status = tw_take_partition(partition, partition->shape[0], &numbers, &parts);
    if (status == TW_OK) {
        tw_sink sink = tw_open_sink(path, false);
        for (int64_t i = 0; i < partition->shape[0] && !sink.error; i++)
            tw_put_text(&sink, "%d\n", numbers[i]);
        status = tw_close_sink(&sink, TW_OK);
    }
    free(numbers);
    return status;
}

static tw_status read_numbers(tw_source *source, tw_array *numbers) {
    tw_take_prefix(source, "\xef\xbb\xbf");
    while (tw_seek_word(source, true) != EOF) {
        int64_t part;
        TW_TRY(tw_take_integer(source, "a part's number", 0, TW_MAX_TILES - 1, &part));
        TW_TRY(tw_end_line(source, "a part's number"));
        int32_t *number = tw_array_extend(numbers, 1, sizeof *number);
        if (!number)
            return TW_ERROR_MEMORY;
        *number = (int32_t)part;
    }
    return tw_array_extend(numbers, 0, sizeof(int32_t)) ? TW_OK : TW_ERROR_MEMORY; /* never NULL */
}

tw_status tw_partition_read(const char *path, tw_tensor *out) {
    TW_REQUIRE(out);
    tw_source source;
    tw_array numbers = {0};
    tw_status status = tw_open_source(path, NULL, &source);
    if (status == TW_OK)
        status = read_numbers(&source, &numbers);
    status = tw_close_source(&source, status);
    if (status == TW_OK)
        *out = tw_tensor_view(numbers.items, TW_I32, 1, &numbers.count);
    else
        free(numbers.items);
    return status;
}
