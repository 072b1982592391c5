#include "partition/strips.h"

#include <string.h>

#include "base/memory.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static int64_t pieces_of(const tw_pattern *pattern, int64_t row, int64_t most_weight) {
    return tw_max(1, tw_ceil_div(pattern->pointers[row + 1] - pattern->pointers[row], most_weight));
}

tw_status tw_hgraph_of_rows(const tw_pattern *pattern, int64_t most_weight, tw_strip_graph *g) {
    int64_t vertices = 0, nets = pattern->columns;
    for (int64_t row = 0; row < pattern->rows; row++)
        vertices += pieces_of(pattern, row, most_weight);
    TW_TRY(tw_check_dimensions(vertices, nets + vertices - pattern->rows));
    g->weights = tw_allocate(vertices, sizeof *g->weights);
    g->pointers = tw_allocate_zeros(vertices + 1, sizeof *g->pointers);
    g->pins = tw_allocate(pattern->entries + 2 * (vertices - pattern->rows), sizeof *g->pins);
    if (!g->weights || !g->pointers || !g->pins)
        return TW_ERROR_MEMORY;
    for (int64_t row = 0, v = 0, entry = 0; row < pattern->rows; row++) {
        const int64_t pieces = pieces_of(pattern, row, most_weight),
                      length = pattern->pointers[row + 1] - entry;
        for (int64_t piece = 0; piece < pieces; piece++, entry += g->weights[v++]) {
            g->weights[v] = tw_share(length, pieces, piece + 1) - tw_share(length, pieces, piece);
            memcpy(g->pins + g->pointers[v], pattern->indices + entry,
                   (size_t)g->weights[v] * sizeof *g->pins);
            g->pointers[v + 1] = g->pointers[v] + g->weights[v];
            if (pieces > 1)
                g->pins[g->pointers[v + 1]++] = (int32_t)nets;
        }
        nets += pieces > 1;
    }
    g->hypergraph = (tw_hypergraph){vertices, nets, NULL, g->weights, g->pointers, g->pins};
    return TW_OK;
}

void tw_clear_strip_graph(tw_strip_graph *graph) {
    free(graph->weights);
    free(graph->pointers);
    free(graph->pins);
}

tw_status tw_take_partition(const tw_tensor *partition, int64_t count, int32_t **numbers,
                            int64_t *parts) {
    TW_TRY(tw_check_input(partition, "the partition"));
    if (!tw_is_integer(partition->dtype) || partition->dtype == TW_BOOL)
        return TW_FAIL(TW_ERROR_TYPE, "the partition must hold integers, not %s",
                       tw_dtype_name(partition->dtype));
    if (partition->rank != 1 || partition->shape[0] != count)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the partition has shape %s, but there are %" PRId64 " strips",
                       tw_show_shape(partition->rank, partition->shape).text, count);
    *parts = 1;
    *numbers = tw_allocate(count, sizeof **numbers);
    for (int64_t i = 0; *numbers && i < count; i++) {
        const int64_t part = tw_get_integer(
            (const char *)partition->data + i * partition->strides[0], partition->dtype);
        if (part < 0 || part >= TW_MAX_TILES)
            return TW_FAIL(TW_ERROR_VALUE,
                           "the partition puts strip %" PRId64 " in part %" PRId64
                           ", outside 0 to %d",
                           i, part, TW_MAX_TILES - 1);
        (*numbers)[i] = (int32_t)part;
        *parts = tw_max(*parts, part + 1);
    }
    return *numbers ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_check_block_size(int64_t side) {
    if (side < 0 || side == 2 || side > TW_MOST_SIDE || side & (side - 1))
        return TW_FAIL(TW_ERROR_VALUE, "block_size is %" PRId64 ": use 1, 4, 8 or 16", side);
    return TW_OK;
}

tw_status tw_check_imbalance(double imbalance) {
    if (!(imbalance >= 0 && imbalance <= TW_MAX_TILES))
        return TW_FAIL(TW_ERROR_VALUE, "imbalance is %g: give a share such as 0.05", imbalance);
    return TW_OK;
}
