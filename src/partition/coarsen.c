/* Vertices are visited in random order, and each that is still alone joins the cluster that it is
 * best connected to. A net of s pins counts 1 / (s - 1), against the root of the cluster's weight.
 * Long lists are sampled, which keeps the time linear in the pins. */
#include "partition/coarsen.h"

#include "base/memory.h"
#include "base/random.h"

enum { SAMPLED_NETS = 24, SAMPLED_PINS = 16, NO_CLUSTER = -1 };

/* Of the vertices: a level leaves at least the first share, and is given up above the second. */
static const double FEWEST_LEFT = 0.35, MOST_LEFT = 0.95;

typedef struct {
    const tw_graph *graph;
    uint64_t *random;
    int32_t *leaders; /* of each vertex's cluster */
    int64_t *weights; /* of each leader's */
    float *ratings;   /* of each leader; zeros between uses */
    bool *joined;
} clustering;

/* A run of at most `most` items of a list. */
static int64_t sample(const int64_t *pointers, int64_t most, uint64_t *random, int64_t *end) {
    const int64_t spare = pointers[1] - pointers[0] - most;
    const int64_t begin = pointers[0] + (spare > 0 ? tw_random_below(random, spare + 1) : 0);
    *end = tw_min(pointers[1], begin + most);
    return begin;
}

static int32_t best_cluster(const clustering *c, int32_t v, int64_t room) {
    const tw_graph *g = c->graph;
    int32_t rated[SAMPLED_NETS * SAMPLED_PINS + 1], best = NO_CLUSTER;
    int64_t count = 0, end_net, end_pin;
    for (int64_t i = sample(g->nets->pointers + v, SAMPLED_NETS, c->random, &end_net); i < end_net;
         i++) {
        const int32_t net = g->nets->indices[i];
        const int64_t *pins = g->pins->pointers + net;
        const float share = (float)g->costs[net] / (float)(pins[1] - pins[0] - 1);
        for (int64_t pin = sample(pins, SAMPLED_PINS, c->random, &end_pin); pin < end_pin; pin++) {
            const int32_t leader = c->leaders[g->pins->indices[pin]];
            rated[count] = leader;
            count += c->ratings[leader] == 0;
            c->ratings[leader] += share;
        }
    }
    float highest = 0;
    for (int64_t i = 0; i < count; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): count grows by 0 or 1 */
        const int32_t leader = rated[i];
        const float squared = c->ratings[leader] * c->ratings[leader],
                    weight = (float)c->weights[leader] + 1;
        if (squared > highest * weight && leader != v && c->weights[leader] <= room) {
            highest = squared / weight;
            best = leader;
        }
        c->ratings[leader] = 0;
    }
    return best;
}

/* Vertices without nets join each other. Returns how many clusters there are. */
static int64_t cluster(clustering *c, int32_t *order, int64_t most_weight) {
    const tw_graph *g = c->graph;
    for (int32_t v = 0; v < g->vertices; v++) {
        const int64_t other = tw_random_below(c->random, v + 1);
        order[v] = v;
        order[v] = order[other];
        order[other] = c->leaders[v] = v;
        c->weights[v] = g->weights[v];
    }
    int64_t clusters = g->vertices;
    int32_t loners = NO_CLUSTER;
    for (int64_t i = 0; i < g->vertices && (double)clusters > FEWEST_LEFT * (double)g->vertices;
         i++) {
        const int32_t v = order[i];
        if (c->joined[v])
            continue;
        const int64_t room = most_weight - g->weights[v];
        const bool lonely = g->nets->pointers[v] == g->nets->pointers[v + 1];
        if (lonely && (loners == NO_CLUSTER || c->weights[loners] > room))
            loners = v;
        const int32_t leader = lonely ? loners : best_cluster(c, v, room);
        if (leader != NO_CLUSTER && leader != v) {
            c->leaders[v] = leader;
            c->weights[leader] += g->weights[v];
            c->joined[v] = c->joined[leader] = true;
            clusters--;
        }
    }
    return clusters;
}

/* In the order of their leaders. */
static void number_clusters(const clustering *c, int32_t *map) {
    for (int32_t v = 0, count = 0; v < c->graph->vertices; v++)
        if (c->leaders[v] == v)
            map[v] = count++;
    for (int32_t v = 0; v < c->graph->vertices; v++)
        map[v] = map[c->leaders[v]];
}

tw_status tw_coarsen(const tw_graph *graph, int64_t most_weight, uint64_t *random,
                     tw_coarser *coarser) {
    const int64_t vertices = graph->vertices;
    clustering c = {graph,
                    random,
                    tw_allocate(vertices, sizeof(int32_t)),
                    tw_allocate(vertices, sizeof(int64_t)),
                    tw_allocate_zeros(vertices, sizeof(float)),
                    tw_allocate_zeros(vertices, sizeof(bool))};
    int32_t *map = tw_allocate(vertices, sizeof *map);
    tw_status status =
        c.leaders && c.weights && c.ratings && c.joined && map ? TW_OK : TW_ERROR_MEMORY;
    const int64_t clusters = status == TW_OK ? cluster(&c, map, most_weight) : vertices;
    if (status == TW_OK && (double)clusters < MOST_LEFT * (double)vertices) {
        number_clusters(&c, map);
        status = tw_contract(graph, map, clusters, &coarser->graph);
        coarser->map = map;
    } else {
        free(map);
    }
    free(c.leaders);
    free(c.weights);
    free(c.ratings);
    free(c.joined);
    return status;
}

void tw_clear_coarser(tw_coarser *coarser) {
    free(coarser->map);
    tw_clear_graph(&coarser->graph);
}
