#include "sparse/product/clusters.h"

#include <string.h>

#include "base/interrupt.h"
#include "partition/partitioner.h"

typedef struct {
    tw_object object;
    int32_t *rows; /* NULL: they show no clusters */
} tw_row_order;

/* Denser matrices touch every row of B all the time, in any order. */
static const double MOST_DENSITY = 0.005;

/* Ordering wins only part of the cycles that go to fetching again. They must be this share of a
 * plan's, and in so many runs must add up to the time that ordering takes. */
static const double LEAST_SHARE_REFETCHING = 0.25, RUNS = 200, ORDERING_CYCLES_AN_ENTRY = 1500;

/* Ordering is quicker while the pattern stays in cache. */
static const double CACHED_CYCLES = 300;
enum { CACHED_ENTRIES = 1 << 20 };

/* Clusters need not grow much past a cache. */
enum { MOST_CLUSTER_ROWS = 1 << 14, PROBED_ROWS = 64 };

/* Of the times that two rows share a column, the share beyond chance that are repeats. */
static const double LEAST_SHARE_REPEATED = 0.02;

static double ordering_cycles(const tw_pattern *pattern) {
    return (pattern->entries > CACHED_ENTRIES ? ORDERING_CYCLES_AN_ENTRY : CACHED_CYCLES) *
           (double)pattern->entries;
}

bool tw_locality_may_pay(const tw_product_model *model, const tw_product_schedule *s) {
    const tw_product_problem *problem = model->problem;
    const tw_config *config = &s->layout.config;
    const tw_reuse *reuse = &model->analysis->entries;
    if (!tw_prices_instructions(model->target) || isinf(tw_cache_bytes(model->target, 1)) ||
        model->product->sampled || config->split_rows || config->kernel->narrow ||
        model->analysis->side > 1 || problem->c_order != TW_BY_ROWS ||
        (double)reuse->pattern->entries > MOST_DENSITY * (double)problem->m * (double)problem->k)
        return false;
    const double row = (double)(config->panel * tw_element_bytes(config));
    const double misses = tw_expected_misses(
        reuse, model->target->core[TW_USABLE] * (double)model->target->level[1].bytes / row);
    const double again = misses * (double)reuse->pattern->entries - (double)reuse->used;
    const double rate = tw_level_for(model->target, (double)reuse->used * row)->rate;
    const double cycles = again / (double)config->parts *
                          (double)tw_ceil_div(tw_widest_slice(config, problem), config->panel) *
                          (row + 2 * model->target->core[TW_RUN_START]) / rate;
    return cycles > LEAST_SHARE_REFETCHING * tw_total(tw_cycles_of(&s->cost)) &&
           RUNS * cycles > ordering_cycles(reuse->pattern);
}

/* A one-pass test for clusters. In a mesh or a community, two rows that share one column tend to
 * share another. Each of 64 sampled rows sets its bit in the columns that it uses, and every other
 * row counts how often it finds the same bit again. */
static tw_status probe(const tw_pattern *pattern, bool *clustered) {
    uint64_t *users = tw_allocate_zeros(pattern->columns, sizeof *users);
    if (!users)
        return TW_ERROR_MEMORY;
    const int64_t *pointers = pattern->pointers, gap = tw_ceil_div(pattern->rows, PROBED_ROWS);
    for (int64_t row = 0; row < pattern->rows; row += gap)
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++)
            users[pattern->indices[i]] |= (uint64_t)1 << row / gap;
    int64_t overlaps = 0, again = 0;
    for (int64_t row = 0; row < pattern->rows; row++) {
        uint64_t met = 0;
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++) {
            const uint64_t probed = users[pattern->indices[i]];
            /* A column that most rows use tells nothing. */
            if (probed && row % gap && __builtin_popcountll(probed) < PROBED_ROWS / 4) {
                overlaps += __builtin_popcountll(probed);
                again += __builtin_popcountll(probed & met);
                met |= probed;
            }
        }
    }
    free(users);
    const double length = (double)pattern->entries / (double)pattern->rows;
    const double by_chance = length * length / (2 * (double)pattern->columns);
    *clustered = (double)again > (by_chance + LEAST_SHARE_REPEATED) * (double)overlaps;
    return TW_OK;
}

double tw_ordering_cycles(const tw_pattern *pattern) {
    return pattern->row_order ? 0 : ordering_cycles(pattern);
}

static void clear_row_order(void *self) {
    free(((tw_row_order *)self)->rows);
}

static tw_status find_order(const tw_pattern *pattern, tw_row_order *order) {
    bool clustered;
    TW_TRY(probe(pattern, &clustered));
    if (!clustered)
        return TW_OK;
    if (!(order->rows = tw_allocate(pattern->rows, sizeof *order->rows)))
        return TW_ERROR_MEMORY;
    const tw_hypergraph rows = {pattern->rows, pattern->columns,  NULL,
                                NULL,          pattern->pointers, pattern->indices};
    return tw_order_vertices(&rows, MOST_CLUSTER_ROWS, order->rows);
}

tw_status tw_order_rows(tw_pattern *pattern, tw_pattern **out, const int32_t **rows) {
    if (!pattern->row_order) {
        tw_row_order *found = tw_object_create(sizeof *found, clear_row_order);
        const tw_status status = found ? find_order(pattern, found) : TW_ERROR_MEMORY;
        if (status != TW_OK) {
            tw_release(found);
            return status;
        }
        tw_publish(&pattern->row_order, found);
    }
    const int32_t *order = *rows = ((const tw_row_order *)pattern->row_order)->rows;
    if (!order)
        return TW_OK;
    tw_pattern *ordered = *out =
        tw_pattern_create(pattern->rows, pattern->columns, pattern->entries);
    if (!ordered || !(ordered->origins = tw_allocate(pattern->entries, sizeof(int64_t))))
        return TW_ERROR_MEMORY;
    for (int64_t i = 0, place = 0; i < pattern->rows; ordered->pointers[++i] = place) {
        TW_TRY(tw_poll_at(i));
        for (int64_t entry = pattern->pointers[order[i]]; entry < pattern->pointers[order[i] + 1];
             entry++) {
            ordered->indices[place] = pattern->indices[entry];
            ordered->origins[place++] = entry;
        }
    }
    return TW_OK;
}

void tw_share_row_order(tw_pattern *a, tw_pattern *b) {
    const void *of_a = a->row_order, *of_b = b->row_order;
    if (!of_a != !of_b && a->rows == b->rows &&
        !memcmp(a->pointers, b->pointers, (size_t)(a->rows + 1) * sizeof *a->pointers) &&
        !memcmp(a->indices, b->indices, (size_t)a->entries * sizeof *a->indices))
        tw_publish(of_a ? &b->row_order : &a->row_order, tw_retain(of_a ? of_a : of_b));
}
