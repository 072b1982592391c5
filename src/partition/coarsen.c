/* Agglomerative clustering with heavy-edge ratings. Vertices are visited in random order, and each
 * singleton joins its best-rated neighbouring cluster. A net of s pins adds 1 / (s - 1) to a
 * rating, which is divided by the square root of the cluster's weight. Long adjacency lists are
 * sampled, which keeps the time linear in the pins. */
#include "partition/coarsen.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "base/random.h"

enum { SAMPLED_NETS = 24, SAMPLED_PINS = 16, NO_CLUSTER = -1 };

/* Coarse vertices over fine ones: a level stops at the first ratio, and is discarded above the
 * second. */
static const double MIN_RATIO = 0.35, MAX_RATIO = 0.95;

typedef struct {
    const tw_hgraph *graph;
    uint64_t *random;
    int32_t *roots;   /* the root, or representative, of each vertex's cluster */
    int64_t *weights; /* cluster weights, by root */
    float *ratings;   /* by root; all zero between uses */
    bool *clustered;
    int64_t count; /* of clusters */
} clustering;

/* A random contiguous range of at most `most` items of an adjacency list. */
static int64_t sample(const int64_t *pointers, int64_t most, uint64_t *random, int64_t *end) {
    const int64_t spare = pointers[1] - pointers[0] - most;
    const int64_t begin = pointers[0] + (spare > 0 ? tw_random_below(random, spare + 1) : 0);
    *end = tw_min(pointers[1], begin + most);
    return begin;
}

static int32_t best_cluster(const clustering *c, int32_t v, int64_t spare_weight) {
    const tw_hgraph *g = c->graph;
    int32_t rated[SAMPLED_NETS * SAMPLED_PINS + 1], best = NO_CLUSTER;
    int64_t count = 0, end_net, end_pin;
    for (int64_t i = sample(g->nets->pointers + v, SAMPLED_NETS, c->random, &end_net); i < end_net;
         i++) {
        const int32_t net = g->nets->indices[i];
        const int64_t *pins = g->pins->pointers + net;
        const float share = (float)g->costs[net] / (float)(pins[1] - pins[0] - 1);
        for (int64_t pin = sample(pins, SAMPLED_PINS, c->random, &end_pin); pin < end_pin; pin++) {
            const int32_t root = c->roots[g->pins->indices[pin]];
            rated[count] = root;
            count += c->ratings[root] == 0;
            c->ratings[root] += share;
        }
    }
    float highest = 0;
    for (int64_t i = 0; i < count; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): count grows by 0 or 1 */
        const int32_t root = rated[i];
        const float squared = c->ratings[root] * c->ratings[root],
                    weight = (float)c->weights[root] + 1;
        if (squared > highest * weight && root != v && c->weights[root] <= spare_weight) {
            highest = squared / weight;
            best = root;
        }
        c->ratings[root] = 0;
    }
    return best;
}

/* Isolated vertices cluster with each other. */
static tw_status cluster(clustering *c, int32_t *order, int64_t most_weight) {
    const tw_hgraph *g = c->graph;
    for (int32_t v = 0; v < g->vertices; v++) {
        const int64_t other = tw_random_below(c->random, v + 1);
        order[v] = v;
        order[v] = order[other];
        order[other] = c->roots[v] = v;
        c->weights[v] = g->weights[v];
    }
    int32_t isolated_cluster = NO_CLUSTER;
    for (int64_t i = 0; i < g->vertices && (double)c->count > MIN_RATIO * (double)g->vertices;
         i++) {
        TW_TRY(tw_poll_at(i));
        const int32_t v = order[i];
        if (c->clustered[v])
            continue;
        const int64_t spare_weight = most_weight - g->weights[v];
        const bool isolated = g->nets->pointers[v] == g->nets->pointers[v + 1];
        if (isolated &&
            (isolated_cluster == NO_CLUSTER || c->weights[isolated_cluster] > spare_weight))
            isolated_cluster = v;
        const int32_t root = isolated ? isolated_cluster : best_cluster(c, v, spare_weight);
        if (root != NO_CLUSTER && root != v) {
            c->roots[v] = root;
            c->weights[root] += g->weights[v];
            c->clustered[v] = c->clustered[root] = true;
            c->count--;
        }
    }
    return TW_OK;
}

/* Clusters are numbered in the order of their roots. */
static void number_clusters(const clustering *c, int32_t *map) {
    for (int32_t v = 0, count = 0; v < c->graph->vertices; v++)
        if (c->roots[v] == v)
            map[v] = count++;
    for (int32_t v = 0; v < c->graph->vertices; v++)
        map[v] = map[c->roots[v]];
}

tw_status tw_coarsen(const tw_hgraph *graph, int64_t most_weight, uint64_t *random,
                     tw_coarser *coarser) {
    const int64_t vertices = graph->vertices;
    clustering c = {graph,
                    random,
                    tw_allocate(vertices, sizeof(int32_t)),
                    tw_allocate(vertices, sizeof(int64_t)),
                    tw_allocate_zeros(vertices, sizeof(float)),
                    tw_allocate_zeros(vertices, sizeof(bool)),
                    vertices};
    int32_t *map = tw_allocate(vertices, sizeof *map);
    tw_status status =
        c.roots && c.weights && c.ratings && c.clustered && map ? TW_OK : TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = cluster(&c, map, most_weight);
    if (status == TW_OK && (double)c.count < MAX_RATIO * (double)vertices) {
        number_clusters(&c, map);
        status = tw_contract(graph, map, c.count, &coarser->graph);
        coarser->map = map;
    } else {
        free(map);
    }
    free(c.roots);
    free(c.weights);
    free(c.ratings);
    free(c.clustered);
    return status;
}

void tw_clear_coarser(tw_coarser *coarser) {
    free(coarser->map);
    tw_clear_graph(&coarser->graph);
}
