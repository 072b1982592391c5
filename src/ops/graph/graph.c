/* Making graphs, and recognising an edge list that comes again. Its address says nothing: a list
 * may be overwritten in place, so the key is a hash of its content. */
#include "ops/graph/graph.h"

#include "base/lock.h"
#include "base/memory.h"
#include "tensor/tensor.h"

static tw_cache remembered;
static _Atomic int64_t budget = TW_GRAPH_CACHE_BYTES, sorted, recognised;

tw_graph_counts tw_get_graph_counts(void) {
    return (tw_graph_counts){sorted, recognised};
}

tw_status tw_set_graph_cache(int64_t bytes) {
    if (bytes < 0)
        return TW_FAIL(TW_ERROR_VALUE, "bytes is %" PRId64 ", which is negative", bytes);
    tw_lock();
    tw_cache forgotten = remembered;
    remembered = (tw_cache){0};
    budget = bytes;
    tw_unlock();
    tw_cache_clear(&forgotten);
    return TW_OK;
}

/* With the transpose that a backward pass adds, and room for a full cache of small schedules. */
static int64_t bytes_of(const tw_graph *graph) {
    enum { ENTRY_BYTES = 2 * (sizeof(int32_t) + sizeof(int64_t)), SCHEDULE_BYTES = 256 << 10 };
    const tw_pattern *pattern = graph->sorted.pattern;
    return (graph->sorted.listed + tw_min(pattern->rows, pattern->columns)) * ENTRY_BYTES +
           (pattern->rows + pattern->columns) * (int64_t)sizeof(int64_t) + SCHEDULE_BYTES;
}

static void clear_graph(void *self) {
    tw_graph *graph = self;
    tw_release(graph->sorted.pattern);
    tw_release(graph->matrix);
    free(graph->sorted.numbers);
}

void tw_graph_free(tw_graph *graph) {
    tw_release(graph);
}

static tw_status check_list(const tw_tensor *edges, const tw_graph_options *o) {
    TW_TRY(tw_check_input(edges, "edge_index"));
    if (edges->dtype != TW_I32 && edges->dtype != TW_I64)
        return TW_FAIL(TW_ERROR_TYPE, "edge_index must be int32 or int64, not %s",
                       tw_dtype_name(edges->dtype));
    if (edges->rank != 2 || edges->shape[0] != 2)
        return TW_FAIL(TW_ERROR_VALUE,
                       "edge_index has shape %s, but must have a row of sources and one of targets",
                       tw_show_shape(edges->rank, edges->shape).text);
    TW_TRY(tw_check_dimensions(o->targets, o->sources));
    if (o->loops < 0 || o->loops > tw_min(o->sources, o->targets))
        return TW_FAIL(TW_ERROR_VALUE, "loops is %" PRId64 ", outside 0 to %" PRId64, o->loops,
                       tw_min(o->sources, o->targets));
    return TW_OK;
}

tw_status tw_make_graph(const tw_tensor *edges, const tw_graph_options *o, bool numbered,
                        const tw_run_options *run, tw_graph **out) {
    TW_TRY(check_list(edges, o));
    const int64_t settings[] = {edges->dtype, edges->shape[1], o->sources,
                                o->targets,   o->loops,        o->loops && o->keep_loops};
    uint64_t digest[2];
    const tw_key key = {{{digest, sizeof digest}, {settings, sizeof settings}}};
    if (o->remember)
        TW_TRY(tw_hash_edges(edges, run, digest));
    tw_graph *graph = o->remember ? tw_cache_find(&remembered, &key) : NULL;
    if (graph) {
        recognised++;
        *out = graph;
        return TW_OK;
    }
    if (!(graph = tw_object_create(sizeof *graph, clear_graph)))
        return TW_ERROR_MEMORY;
    const tw_status status = tw_sort_edges(edges, o, numbered, run, &graph->sorted);
    if (status != TW_OK) {
        tw_release(graph);
        return status;
    }
    sorted++;
    if (o->remember)
        tw_cache_add(&remembered, &key, graph, bytes_of(graph), budget);
    *out = graph;
    return TW_OK;
}

tw_status tw_graph_from_edges(const tw_tensor *edges, const tw_graph_options *options,
                              const tw_run_options *run, tw_graph **out) {
    TW_REQUIRE(out);
    tw_graph_options taken = TW_GRAPH_OPTIONS_INIT;
    TW_TRY(tw_take_options(&taken, options, "options"));
    return tw_make_graph(edges, &taken, true, run, out);
}

tw_status tw_graph_from_sparse(const tw_sparse *a, tw_graph **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    tw_csr *csr = tw_sparse_by_rows(a, false);
    if (!csr)
        return tw_null_status();
    tw_graph *graph = tw_object_create(sizeof *graph, clear_graph);
    if (!graph)
        return TW_ERROR_MEMORY;
    graph->matrix = tw_retain(csr);
    graph->sorted = (tw_sorted_edges){tw_retain(csr->pattern), .listed = csr->pattern->entries};
    *out = graph;
    return TW_OK;
}
