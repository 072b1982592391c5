/* The public calls on a matrix's strips. */
#include "partition/partition.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "format/sparse.h"
#include "partition/partitioner.h"
#include "partition/strips.h"

tw_status tw_open_strips(const tw_sparse *a, const tw_partition_options *options,
                         tw_strip_view *s) {
    TW_REQUIRE(a);
    *s = (tw_strip_view){.options = TW_PARTITION_OPTIONS_INIT};
    TW_TRY(tw_take_options(&s->options, options, "options"));
    TW_TRY(tw_check_block_size(s->options.block_size));
    if (s->options.strips != TW_ROW_STRIPS && s->options.strips != TW_COLUMN_STRIPS)
        return TW_FAIL(TW_ERROR_VALUE, "strips must be the rows or the columns");
    TW_TRY(tw_check_imbalance(s->options.imbalance));
    tw_pattern *pattern = tw_pattern_by_rows(a, s->options.strips == TW_COLUMN_STRIPS);
    if (!pattern)
        return tw_null_status();
    if (s->options.block_size > 1)
        return tw_mask_of(pattern, s->options.block_size, pattern->entries, &s->strips);
    s->strips = tw_retain(pattern);
    return TW_OK;
}

tw_status tw_partition(const tw_sparse *a, int64_t parts, const tw_partition_options *options,
                       tw_tensor *out) {
    TW_REQUIRE(out);
    if (parts < 1 || parts > TW_MAX_TILES)
        return TW_FAIL(TW_ERROR_VALUE, "parts is %" PRId64 ", outside 1 to %d", parts,
                       TW_MAX_TILES);
    tw_strip_view s;
    TW_TRY(tw_open_strips(a, options, &s));
    tw_strip_graph graph = {0};
    tw_tensor partition = {0};
    tw_status status = tw_hgraph_of_rows(s.strips, INT64_MAX, &graph);
    if (status == TW_OK)
        status = tw_tensor_create(TW_I32, 1, &s.strips->rows, &partition);
    if (status == TW_OK)
        status = tw_run_partitioner(
            s.options.partitioner, &graph.hypergraph,
            &(tw_partition_goal){parts, s.options.imbalance, s.options.seed}, partition.data);
    if (status == TW_OK)
        *out = partition;
    else
        tw_tensor_free(&partition);
    tw_clear_strip_graph(&graph);
    tw_release(s.strips);
    return status;
}

static tw_status score(tw_pattern *strips, const int32_t *numbers, int64_t parts,
                       tw_partition_score *out) {
    const tw_pattern *nets = tw_pattern_transpose(strips);
    int64_t *latest_net = tw_allocate_zeros(2 * parts, sizeof *latest_net);
    if (!nets || !latest_net) {
        free(latest_net);
        return tw_null_status();
    }
    int64_t *weights = latest_net + parts, cut = 0, heaviest = 0;
    tw_status status = TW_OK;
    for (int64_t net = 0; status == TW_OK && net < nets->rows; net++) {
        status = tw_poll_between(nets->pointers[net], nets->pointers[net + 1]);
        for (int64_t pin = nets->pointers[net]; pin < nets->pointers[net + 1]; pin++) {
            const int32_t part = numbers[nets->indices[pin]];
            cut += latest_net[part] != net + 1 && pin > nets->pointers[net];
            latest_net[part] = net + 1;
            heaviest = tw_max(heaviest, ++weights[part]);
        }
    }
    free(latest_net);
    TW_TRY(status);
    *out = (tw_partition_score){
        parts, cut, heaviest ? (double)heaviest * (double)parts / (double)nets->entries - 1 : 0};
    return TW_OK;
}

tw_status tw_score_partition(const tw_sparse *a, const tw_tensor *partition,
                             const tw_partition_options *options, tw_partition_score *out) {
    TW_REQUIRE(out);
    tw_strip_view s;
    TW_TRY(tw_open_strips(a, options, &s));
    int32_t *numbers = NULL;
    int64_t parts;
    tw_status status = tw_take_partition(partition, s.strips->rows, &numbers, &parts);
    if (status == TW_OK)
        status = score(s.strips, numbers, parts, out);
    free(numbers);
    tw_release(s.strips);
    return status;
}
