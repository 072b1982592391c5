/* Multilevel recursive bisection. A hypergraph is coarsened until it is small and bisected there
 * several times. The best bisection is refined at each level while uncoarsening. Cut nets are split
 * between the two sides, so the cuts of all the bisections add up to the connectivity - 1 metric:
 * the sum over the nets of the parts that each touches, less one. The time is O(pins log parts). */
#include "partition/partitioner.h"

#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "partition/coarsen.h"
#include "partition/refine.h"

enum { COARSEST = 60, MOST_TRIALS = 8 };

/* Trials at the coarsest level may cost about this many times the graph's own pins. */
static const int64_t TRIAL_BUDGET = 2;

/* A level that keeps more than this share of the pins shows that no locality is left to find. */
static const double MOST_PINS_LEFT = 0.95;

typedef struct {
    uint64_t random;
    int64_t limits[2], pins;
} bisection;

static tw_status initial_bisection(const tw_hgraph *graph, bisection *b, uint8_t *sides) {
    const size_t bytes = (size_t)graph->vertices;
    uint8_t *trial = tw_allocate(graph->vertices, 1);
    tw_status status = trial ? TW_OK : TW_ERROR_MEMORY;
    tw_quality best = {INT64_MAX, 0}, quality;
    const int64_t trials =
        tw_min(MOST_TRIALS, 2 + TRIAL_BUDGET * b->pins / (graph->pins->entries + 1));
    for (int64_t i = 0; status == TW_OK && i < trials; i++) {
        memset(trial, 1, bytes);
        trial[tw_random_below(&b->random, graph->vertices)] = 0;
        status = tw_refine(graph, b->limits, trial, &quality);
        if (status == TW_OK && tw_is_better(quality, best)) {
            best = quality;
            memcpy(sides, trial, bytes);
        }
    }
    free(trial);
    return status;
}

static tw_status bisect(const tw_hgraph *graph, bisection *b, uint8_t *sides) {
    tw_coarser coarser = {0};
    tw_status status = TW_OK;
    if (graph->vertices > COARSEST)
        status = tw_coarsen(graph, 3 * graph->weight / COARSEST, &b->random, &coarser);
    uint8_t *coarse_sides = tw_allocate(coarser.graph.vertices, 1);
    if (status == TW_OK && !coarse_sides)
        status = TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = coarser.map ? bisect(&coarser.graph, b, coarse_sides)
                             : initial_bisection(graph, b, sides);
    for (int64_t v = 0; status == TW_OK && coarser.map && v < graph->vertices; v++)
        sides[v] = coarse_sides[coarser.map[v]];
    if (status == TW_OK && coarser.map)
        status = tw_refine(graph, b->limits, sides, &(tw_quality){0});
    free(coarse_sides);
    tw_clear_coarser(&coarser);
    return status;
}

typedef struct {
    double most_weight; /* of a part */
    uint64_t random;
} recursion;

static tw_status partition_recursively(const tw_hgraph *graph, recursion *d, int64_t first,
                                       int64_t count, int32_t *parts);

static tw_status partition_side(const tw_hgraph *graph, recursion *d, const uint8_t *sides,
                                int side, int64_t first, int64_t count, int32_t *parts) {
    int32_t *map = tw_allocate(graph->vertices, sizeof *map), vertices = 0;
    int32_t *side_parts = tw_allocate(graph->vertices, sizeof *side_parts);
    for (int64_t v = 0; map && v < graph->vertices; v++)
        map[v] = sides[v] == side ? vertices++ : -1;
    tw_hgraph half = {.vertices = vertices};
    tw_status status = !map || !side_parts ? TW_ERROR_MEMORY
                       : count > 1         ? tw_contract(graph, map, vertices, &half)
                                           : TW_OK;
    if (status == TW_OK)
        status = partition_recursively(&half, d, first, count, side_parts);
    for (int64_t v = 0; status == TW_OK && v < graph->vertices; v++)
        if (map[v] >= 0)
            parts[v] = side_parts[map[v]];
    tw_clear_graph(&half);
    free(map);
    free(side_parts);
    return status;
}

/* Each remaining level of bisection gets an equal factor of the allowed imbalance. */
static tw_status partition_recursively(const tw_hgraph *graph, recursion *d, int64_t first,
                                       int64_t count, int32_t *parts) {
    if (count == 1 || graph->vertices < 2) {
        for (int64_t v = 0; v < graph->vertices; v++)
            parts[v] = (int32_t)first;
        return TW_OK;
    }
    const int64_t counts[2] = {count / 2, count - count / 2};
    const double mean_weight = fmax((double)graph->weight, 1) / (double)count;
    const double slack = pow(fmax(d->most_weight / mean_weight, 1), 1 / ceil(log2((double)count)));
    bisection b = {.random = tw_mix(++d->random), .pins = graph->pins->entries};
    for (int side = 0; side < 2; side++)
        b.limits[side] = (int64_t)fmax(ceil(mean_weight * (double)counts[side]),
                                       slack * mean_weight * (double)counts[side] + 1e-6);
    uint8_t *sides = tw_allocate(graph->vertices, 1);
    tw_status status = sides ? bisect(graph, &b, sides) : TW_ERROR_MEMORY;
    for (int side = 0; status == TW_OK && side < 2; side++)
        status =
            partition_side(graph, d, sides, side, first + side * counts[0], counts[side], parts);
    free(sides);
    return status;
}

static int32_t lightest_of(const int64_t *weights, int64_t count) {
    int32_t lightest = 0;
    for (int32_t part = 1; part < count; part++)
        lightest = weights[part] < weights[lightest] ? part : lightest;
    return lightest;
}

/* A side with few vertices may have no balanced bisection. This moves vertices from overweight
 * parts to the lightest part, while they fit there. */
static tw_status rebalance(const tw_hgraph *graph, int64_t count, double most_weight,
                           int32_t *parts) {
    int64_t *weights = tw_allocate_zeros(count, sizeof *weights);
    if (!weights)
        return TW_ERROR_MEMORY;
    for (int64_t v = 0; v < graph->vertices; v++)
        weights[parts[v]] += graph->weights[v];
    int32_t lightest = lightest_of(weights, count);
    for (int64_t v = 0; v < graph->vertices; v++) {
        const int64_t weight = graph->weights[v];
        if (weight && (double)weights[parts[v]] > most_weight &&
            (double)(weights[lightest] + weight) <= most_weight) {
            weights[parts[v]] -= weight;
            weights[lightest] += weight;
            parts[v] = lightest;
            lightest = lightest_of(weights, count);
        }
    }
    free(weights);
    return TW_OK;
}

static tw_status run_built_in(const tw_hypergraph *hypergraph, const tw_partition_goal *goal,
                              int32_t *parts) {
    tw_hgraph graph = {0};
    tw_status status = tw_take_hypergraph(hypergraph, &graph);
    recursion d = {floor((1 + goal->imbalance) * (double)graph.weight / (double)goal->parts),
                   tw_mix(goal->seed)};
    if (status == TW_OK)
        status = partition_recursively(&graph, &d, 0, goal->parts, parts);
    if (status == TW_OK)
        status = rebalance(&graph, goal->parts, d.most_weight, parts);
    tw_clear_graph(&graph);
    return status;
}

tw_status tw_run_partitioner(const tw_partitioner *partitioner, const tw_hypergraph *hypergraph,
                             const tw_partition_goal *goal, int32_t *parts) {
    if (!partitioner)
        return run_built_in(hypergraph, goal, parts);
    TW_REQUIRE(partitioner->run);
    memset(parts, -1, (size_t)hypergraph->vertices * sizeof *parts);
    tw_set_error("%s", "");
    const tw_status status = partitioner->run(partitioner->context, hypergraph, goal, parts);
    if (status != TW_OK)
        return TW_FAIL(status, "the partitioner failed%s%s", *tw_last_error() ? ": " : "",
                       tw_last_error());
    for (int64_t v = 0; v < hypergraph->vertices; v++)
        if (parts[v] < 0 || parts[v] >= goal->parts)
            return TW_FAIL(TW_ERROR_VALUE,
                           "the partitioner put vertex %" PRId64 " in part %d, of %" PRId64, v,
                           parts[v], goal->parts);
    return TW_OK;
}

/* Ranks the vertices by cluster, with the clusters ranked recursively in the same way. */
static tw_status rank_vertices(const tw_hgraph *graph, int64_t most_weight, uint64_t *random,
                               int32_t *ranks) {
    tw_coarser coarser = {0};
    tw_status status = tw_coarsen(graph, most_weight, random, &coarser);
    const int64_t clusters = coarser.graph.vertices;
    int32_t *cluster_ranks = tw_allocate(clusters, sizeof *cluster_ranks);
    int64_t *cursors = tw_allocate_zeros(clusters + 1, sizeof *cursors);
    if (status == TW_OK && (!cluster_ranks || !cursors))
        status = TW_ERROR_MEMORY;
    const bool deeper =
        status == TW_OK && coarser.map &&
        (double)coarser.graph.pins->entries < MOST_PINS_LEFT * (double)graph->pins->entries;
    if (deeper)
        status = rank_vertices(&coarser.graph, most_weight, random, cluster_ranks);
    for (int32_t i = 0; status == TW_OK && !deeper && i < clusters; i++)
        cluster_ranks[i] = i;
    if (status == TW_OK) {
        for (int64_t v = 0; coarser.map && v < graph->vertices; v++)
            cursors[cluster_ranks[coarser.map[v]] + 1]++;
        tw_counts_to_cursors(cursors, clusters);
        for (int64_t v = 0; v < graph->vertices; v++)
            ranks[v] = (int32_t)(coarser.map ? cursors[cluster_ranks[coarser.map[v]] + 1]++ : v);
    }
    free(cluster_ranks);
    free(cursors);
    tw_clear_coarser(&coarser);
    return status;
}

tw_status tw_order_vertices(const tw_hypergraph *hypergraph, int64_t most_weight, int32_t *order) {
    tw_hgraph graph = {0};
    int32_t *ranks = tw_allocate(hypergraph->vertices, sizeof *ranks);
    tw_status status = ranks ? tw_take_hypergraph(hypergraph, &graph) : TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = rank_vertices(&graph, most_weight, &(uint64_t){0}, ranks);
    for (int32_t v = 0; status == TW_OK && v < graph.vertices; v++)
        order[ranks[v]] = v;
    tw_clear_graph(&graph);
    free(ranks);
    return status;
}
