#include "partition/graph.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "base/random.h"

typedef struct {
    tw_hgraph *graph;
    int32_t *latest_net; /* for each vertex, the last net that listed it, plus one */
    int32_t *table;      /* open addressing by the hash of the pins: net + 1, or 0 */
    uint64_t *hashes, mask;
} contraction;

/* Whether an earlier net has the `size` pins that were just marked. */
static bool has_same_pins(const contraction *c, int64_t net, int64_t size, int32_t mark) {
    const tw_pattern *pins = c->graph->pins;
    bool same = pins->pointers[net + 1] - pins->pointers[net] == size;
    for (int64_t pin = pins->pointers[net]; same && pin < pins->pointers[net + 1]; pin++)
        same = c->latest_net[pins->indices[pin]] == mark;
    return same;
}

/* Drops single-pin nets, and merges identical ones by adding their costs. */
static void add_net(contraction *c, const tw_hgraph *from, int64_t old, const int32_t *map) {
    tw_pattern *pins = c->graph->pins;
    const int32_t mark = (int32_t)old + 1;
    int32_t *const listed = pins->indices + pins->entries;
    int64_t size = 0;
    uint64_t hash = 0;
    for (int64_t pin = from->pins->pointers[old]; pin < from->pins->pointers[old + 1]; pin++) {
        const int32_t v = map ? map[from->pins->indices[pin]] : from->pins->indices[pin];
        if (v >= 0 && c->latest_net[v] != mark) {
            c->latest_net[v] = mark;
            listed[size++] = v;
            hash += tw_mix((uint64_t)v + 1);
        }
    }
    if (size < 2)
        return;
    uint64_t slot = hash & c->mask;
    while (c->table[slot] && (c->hashes[c->table[slot] - 1] != hash ||
                              !has_same_pins(c, c->table[slot] - 1, size, mark)))
        slot = (slot + 1) & c->mask;
    if (!c->table[slot]) {
        c->hashes[pins->rows] = hash;
        pins->pointers[++pins->rows] = pins->entries += size;
        c->table[slot] = (int32_t)pins->rows;
    }
    c->graph->costs[c->table[slot] - 1] += from->costs ? from->costs[old] : 1;
}

/* NULL costs or weights stand for ones, and a NULL map for the identity. */
tw_status tw_contract(const tw_hgraph *from, const int32_t *map, int64_t count, tw_hgraph *graph) {
    const int64_t nets = from->pins->rows, slots = INT64_C(4)
                                                   << (63 - __builtin_clzll((uint64_t)nets | 1));
    *graph = (tw_hgraph){.vertices = count,
                         .weights = tw_allocate_zeros(count, sizeof(int64_t)),
                         .costs = tw_allocate_zeros(nets, sizeof(int64_t)),
                         .pins = tw_pattern_create(nets, count, from->pins->entries)};
    contraction c = {graph, tw_allocate_zeros(count, sizeof(int32_t)),
                     tw_allocate_zeros(slots, sizeof(int32_t)), tw_allocate(nets, sizeof(uint64_t)),
                     (uint64_t)slots - 1};
    tw_status status =
        graph->weights && graph->costs && graph->pins && c.latest_net && c.table && c.hashes
            ? TW_OK
            : TW_ERROR_MEMORY;
    if (status == TW_OK) {
        for (int64_t v = 0; v < from->vertices; v++) {
            const int64_t to = map ? map[v] : v, weight = from->weights ? from->weights[v] : 1;
            if (to >= 0) {
                graph->weights[to] += weight;
                graph->weight += weight;
            }
        }
        graph->pins->rows = graph->pins->entries = 0;
        const int64_t *pointers = from->pins->pointers;
        for (int64_t net = 0; status == TW_OK && net < nets; net++) {
            add_net(&c, from, net, map);
            status = tw_poll_between(pointers[net], pointers[net + 1]);
        }
    }
    if (status == TW_OK && !(graph->nets = tw_pattern_transpose(graph->pins)))
        status = tw_null_status();
    free(c.latest_net);
    free(c.table);
    free(c.hashes);
    return status;
}

tw_status tw_take_hypergraph(const tw_hypergraph *given, tw_hgraph *graph) {
    tw_pattern view = {.rows = given->vertices,
                       .columns = given->nets,
                       .entries = given->pointers[given->vertices],
                       .pointers = (int64_t *)given->pointers,
                       .indices = (int32_t *)given->pins};
    const tw_hgraph raw = {.vertices = given->vertices,
                           .weights = (int64_t *)given->weights,
                           .pins = tw_pattern_transpose(&view)};
    const tw_status status =
        raw.pins ? tw_contract(&raw, NULL, raw.vertices, graph) : tw_null_status();
    tw_release(raw.pins);
    return status;
}

void tw_clear_graph(tw_hgraph *graph) {
    free(graph->weights);
    free(graph->costs);
    tw_release(graph->pins);
}
