/* A pass moves the vertex with the highest gain, even a negative one, and locks it. When that has
 * long found nothing better, the pass goes back to the best that it saw. A vertex's gain is the
 * cost of the nets that moving it would mend, less that of those it would cut. Only vertices on cut
 * nets wait in the heaps, unless a side is too heavy. */
#include "partition/refine.h"

#include "base/memory.h"

enum { MOST_PASSES = 4, FRUITLESS_MOVES = 60, ABSENT = -1, LOCKED = -2 };

typedef struct {
    int32_t *items;
    int32_t count;
} heap;

typedef struct {
    const tw_graph *graph;
    const int64_t *limits;
    uint8_t *sides;
    int32_t (*pins_on)[2]; /* each side, for each net */
    int64_t *gains;
    int32_t *places; /* in the heap of its side */
    int32_t *moved;
    heap heaps[2];
    int64_t weights[2], cut;
} refinement;

static void put(refinement *r, heap *h, int32_t place, int32_t v) {
    h->items[place] = v;
    r->places[v] = place;
}

/* Puts `v` at or below `place`, or above it. */
static void sift(refinement *r, heap *h, int32_t place, int32_t v) {
    for (; place > 0 && r->gains[h->items[(place - 1) / 2]] < r->gains[v]; place = (place - 1) / 2)
        put(r, h, place, h->items[(place - 1) / 2]);
    for (int64_t child; (child = 2 * (int64_t)place + 1) < h->count; place = (int32_t)child) {
        child += child + 1 < h->count && r->gains[h->items[child + 1]] > r->gains[h->items[child]];
        if (r->gains[h->items[child]] <= r->gains[v])
            break;
        put(r, h, place, h->items[child]);
    }
    put(r, h, place, v);
}

static void change_gain(refinement *r, int32_t v, int64_t change) {
    heap *h = &r->heaps[r->sides[v]];
    r->gains[v] += change;
    if (r->places[v] != LOCKED)
        sift(r, h, r->places[v] == ABSENT ? h->count++ : r->places[v], v);
}

static tw_quality quality_of(const refinement *r) {
    return (tw_quality){
        tw_max(0, r->weights[0] - r->limits[0]) + tw_max(0, r->weights[1] - r->limits[1]), r->cut};
}

static void begin_pass(refinement *r) {
    const tw_graph *g = r->graph;
    r->cut = r->weights[0] = r->weights[1] = 0;
    r->heaps[0].count = r->heaps[1].count = 0;
    for (int64_t net = 0; net < g->pins->rows; net++) {
        int32_t ones = 0;
        for (int64_t pin = g->pins->pointers[net]; pin < g->pins->pointers[net + 1]; pin++)
            ones += r->sides[g->pins->indices[pin]];
        r->pins_on[net][0] = (int32_t)(g->pins->pointers[net + 1] - g->pins->pointers[net]) - ones;
        r->pins_on[net][1] = ones;
        r->cut += ones && r->pins_on[net][0] ? g->costs[net] : 0;
    }
    for (int32_t v = 0; v < g->vertices; v++)
        r->weights[r->sides[v]] += g->weights[v];
    for (int32_t v = 0; v < g->vertices; v++) {
        const int own = r->sides[v];
        bool waits = r->weights[own] > r->limits[own];
        int64_t gain = 0;
        for (int64_t i = g->nets->pointers[v]; i < g->nets->pointers[v + 1]; i++) {
            const int32_t net = g->nets->indices[i];
            gain += g->costs[net] * ((r->pins_on[net][own] == 1) - (r->pins_on[net][!own] == 0));
            waits |= r->pins_on[net][!own] > 0;
        }
        r->gains[v] = gain;
        r->places[v] = ABSENT;
        if (waits)
            change_gain(r, v, 0);
    }
}

/* The side whose best vertex moves next, or -1. A move may pass a limit; the next then comes back.
 */
static int side_to_leave(const refinement *r) {
    const int heavier = r->weights[1] - r->limits[1] > r->weights[0] - r->limits[0];
    const heap *heavy = &r->heaps[heavier], *light = &r->heaps[!heavier];
    if (r->weights[heavier] > r->limits[heavier] || !light->count)
        return heavy->count ? heavier : -1;
    const int32_t v = light->items[0];
    const bool has_room = r->weights[heavier] + r->graph->weights[v] <= r->limits[heavier];
    return !heavy->count || (has_room && r->gains[v] > r->gains[heavy->items[0]]) ? !heavier
                                                                                  : heavier;
}

/* Gains change only where a net has, or had, at most one pin on a side. */
static void move(refinement *r, int32_t v) {
    const tw_graph *g = r->graph;
    const int from = r->sides[v], to = !from;
    r->sides[v] = (uint8_t)to;
    r->weights[from] -= g->weights[v];
    r->weights[to] += g->weights[v];
    r->cut -= r->gains[v];
    for (int64_t i = g->nets->pointers[v]; i < g->nets->pointers[v + 1]; i++) {
        const int32_t net = g->nets->indices[i];
        const int32_t there = r->pins_on[net][to]++, left = --r->pins_on[net][from];
        int64_t changes[2];
        changes[from] = g->costs[net] * ((there == 0) + (left == 1));
        changes[to] = -g->costs[net] * ((there == 1) + (left == 0));
        for (int64_t pin = g->pins->pointers[net];
             (there < 2 || left < 2) && pin < g->pins->pointers[net + 1]; pin++) {
            const int32_t u = g->pins->indices[pin];
            if (changes[r->sides[u]])
                change_gain(r, u, changes[r->sides[u]]);
        }
    }
}

/* False if it found nothing. */
static bool make_pass(refinement *r, tw_quality *best) {
    begin_pass(r);
    *best = quality_of(r);
    const int64_t patience = FRUITLESS_MOVES + r->graph->vertices / 200;
    int64_t moves = 0, kept = 0;
    for (int side; moves - kept < patience && (side = side_to_leave(r)) >= 0;) {
        heap *h = &r->heaps[side];
        const int32_t v = r->moved[moves++] = h->items[0];
        if (--h->count)
            sift(r, h, 0, h->items[h->count]);
        r->places[v] = LOCKED;
        move(r, v);
        if (tw_is_better(quality_of(r), *best)) {
            *best = quality_of(r);
            kept = moves;
        }
    }
    while (moves > kept)
        r->sides[r->moved[--moves]] ^= 1;
    return kept > 0;
}

tw_status tw_refine(const tw_graph *graph, const int64_t limits[2], uint8_t *sides,
                    tw_quality *quality) {
    const int64_t vertices = graph->vertices;
    int32_t *lists = tw_allocate(4 * vertices, sizeof *lists);
    refinement r = {.graph = graph,
                    .limits = limits,
                    .sides = sides,
                    .pins_on = tw_allocate(graph->pins->rows, sizeof *r.pins_on),
                    .gains = tw_allocate(vertices, sizeof *r.gains)};
    const bool allocated = lists && r.pins_on && r.gains;
    if (allocated) {
        r.places = lists;
        r.moved = lists + vertices;
        r.heaps[0].items = lists + 2 * vertices;
        r.heaps[1].items = lists + 3 * vertices;
        for (int passes = 0; passes < MOST_PASSES && make_pass(&r, quality);)
            passes++;
    }
    free(lists);
    free(r.pins_on);
    free(r.gains);
    return allocated ? TW_OK : TW_ERROR_MEMORY;
}
