#include "matmul/strips.h"

#include "base/memory.h"
#include "partition/partitioner.h"
#include "partition/strips.h"

static const double IMBALANCE = 0.03;

/* A strip that is more than this share of a part is split, or no partition could balance. */
enum { STRIPS_A_PART = 2 };

tw_status tw_deal_strips(const tw_survey *survey, const tw_choice *choice, int32_t *part_of) {
    tw_pattern *mask = (tw_pattern *)tw_blocks_of(survey)->pattern;
    const tw_pattern *strips =
        choice->strips == TW_COLUMN_STRIPS ? tw_pattern_transpose(mask) : mask;
    const int64_t most = survey->partition
                             ? INT64_MAX
                             : tw_max(1, tw_ceil_div(mask->entries, STRIPS_A_PART * choice->parts));
    tw_strip_graph graph = {0};
    tw_status status = strips ? tw_graph_of_rows(strips, most, &graph) : TW_ERROR_MEMORY;
    int32_t *found = tw_allocate(graph.hypergraph.vertices, sizeof *found);
    if (status == TW_OK && !found)
        status = TW_ERROR_MEMORY;
    if (status == TW_OK && !survey->partition)
        status = tw_run_partitioner(survey->partitioner, &graph.hypergraph,
                                    &(tw_partition_goal){choice->parts, IMBALANCE, 0}, found);
    const int32_t *parts = survey->partition ? survey->partition : found;
    for (int64_t v = 0, block = 0; status == TW_OK && v < graph.hypergraph.vertices; v++)
        for (const int64_t end = block + graph.weights[v]; block < end; block++)
            part_of[strips == mask ? block : strips->origins[block]] = parts[v];
    free(found);
    tw_clear_strip_graph(&graph);
    return status;
}
