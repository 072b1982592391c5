/* An FM pass repeatedly moves the vertex with the highest gain, even a negative one, and locks it.
 * After a number of moves without improvement it rolls back to the best bisection seen. A vertex's
 * gain is the reduction in cut cost from moving it. The heaps hold only boundary vertices, and all
 * the vertices of an overweight side. */
#include "partition/refine.h"

#include "base/interrupt.h"
#include "base/memory.h"

enum { MOST_PASSES = 4, FRUITLESS_MOVES = 60, ABSENT = -1, LOCKED = -2 };

typedef struct {
    int32_t *items;
    int32_t count;
} heap;

typedef struct {
    const tw_hgraph *graph;
    const int64_t *limits;
    uint8_t *sides;
    int32_t (*pins_on)[2]; /* for each net, its pin count on each side */
    int64_t *gains;
    int32_t *positions; /* of each vertex in its side's heap, or ABSENT or LOCKED */
    int32_t *moved;
    heap heaps[2];
    int64_t weights[2], cut;
} refinement;

static void put(refinement *r, heap *h, int32_t position, int32_t v) {
    h->items[position] = v;
    r->positions[v] = position;
}

/* Stores `v` at `position`, and sifts it up or down. */
static void sift(refinement *r, heap *h, int32_t position, int32_t v) {
    for (; position > 0 && r->gains[h->items[(position - 1) / 2]] < r->gains[v];
         position = (position - 1) / 2)
        put(r, h, position, h->items[(position - 1) / 2]);
    for (int64_t child; (child = 2 * (int64_t)position + 1) < h->count; position = (int32_t)child) {
        child += child + 1 < h->count && r->gains[h->items[child + 1]] > r->gains[h->items[child]];
        if (r->gains[h->items[child]] <= r->gains[v])
            break;
        put(r, h, position, h->items[child]);
    }
    put(r, h, position, v);
}

static void change_gain(refinement *r, int32_t v, int64_t change) {
    heap *h = &r->heaps[r->sides[v]];
    r->gains[v] += change;
    if (r->positions[v] != LOCKED)
        sift(r, h, r->positions[v] == ABSENT ? h->count++ : r->positions[v], v);
}

static tw_quality quality_of(const refinement *r) {
    return (tw_quality){
        tw_max(0, r->weights[0] - r->limits[0]) + tw_max(0, r->weights[1] - r->limits[1]), r->cut};
}

static tw_status begin_pass(refinement *r) {
    const tw_hgraph *g = r->graph;
    r->cut = r->weights[0] = r->weights[1] = 0;
    r->heaps[0].count = r->heaps[1].count = 0;
    for (int64_t net = 0; net < g->pins->rows; net++) {
        TW_TRY(tw_poll_at(net));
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
        TW_TRY(tw_poll_at(v));
        const int own = r->sides[v];
        bool movable = r->weights[own] > r->limits[own];
        int64_t gain = 0;
        for (int64_t i = g->nets->pointers[v]; i < g->nets->pointers[v + 1]; i++) {
            const int32_t net = g->nets->indices[i];
            gain += g->costs[net] * ((r->pins_on[net][own] == 1) - (r->pins_on[net][!own] == 0));
            movable |= r->pins_on[net][!own] > 0;
        }
        r->gains[v] = gain;
        r->positions[v] = ABSENT;
        if (movable)
            change_gain(r, v, 0);
    }
    return tw_poll();
}

/* The side whose best vertex moves next, or -1. A move may make a side overweight; the next move
 * is then from that side. */
static int source_side(const refinement *r) {
    const int heavier = r->weights[1] - r->limits[1] > r->weights[0] - r->limits[0];
    const heap *heavy = &r->heaps[heavier], *light = &r->heaps[!heavier];
    if (r->weights[heavier] > r->limits[heavier] || !light->count)
        return heavy->count ? heavier : -1;
    const int32_t v = light->items[0];
    const bool fits = r->weights[heavier] + r->graph->weights[v] <= r->limits[heavier];
    return !heavy->count || (fits && r->gains[v] > r->gains[heavy->items[0]]) ? !heavier : heavier;
}

/* Gains change only where a net has, or had, at most one pin on a side. */
static void move(refinement *r, int32_t v) {
    const tw_hgraph *g = r->graph;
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

static tw_status make_pass(refinement *r, tw_quality *best, bool *improved) {
    TW_TRY(begin_pass(r));
    *best = quality_of(r);
    const int64_t patience = FRUITLESS_MOVES + r->graph->vertices / 200;
    int64_t moves = 0, kept = 0;
    for (int side; moves - kept < patience && (side = source_side(r)) >= 0;) {
        TW_TRY(tw_poll_at(moves));
        heap *h = &r->heaps[side];
        const int32_t v = r->moved[moves++] = h->items[0];
        if (--h->count)
            sift(r, h, 0, h->items[h->count]);
        r->positions[v] = LOCKED;
        move(r, v);
        if (tw_is_better(quality_of(r), *best)) {
            *best = quality_of(r);
            kept = moves;
        }
    }
    while (moves > kept)
        r->sides[r->moved[--moves]] ^= 1;
    *improved = kept > 0;
    return TW_OK;
}

tw_status tw_refine(const tw_hgraph *graph, const int64_t limits[2], uint8_t *sides,
                    tw_quality *quality) {
    const int64_t vertices = graph->vertices;
    int32_t *lists = tw_allocate(4 * vertices, sizeof *lists);
    refinement r = {.graph = graph,
                    .limits = limits,
                    .sides = sides,
                    .pins_on = tw_allocate(graph->pins->rows, sizeof *r.pins_on),
                    .gains = tw_allocate(vertices, sizeof *r.gains)};
    tw_status status = lists && r.pins_on && r.gains ? TW_OK : TW_ERROR_MEMORY;
    if (status == TW_OK) {
        r.positions = lists;
        r.moved = lists + vertices;
        r.heaps[0].items = lists + 2 * vertices;
        r.heaps[1].items = lists + 3 * vertices;
        bool improved = true;
        for (int pass = 0; status == TW_OK && improved && pass < MOST_PASSES; pass++)
            status = make_pass(&r, quality, &improved);
    }
    free(lists);
    free(r.pins_on);
    free(r.gains);
    return status;
}
