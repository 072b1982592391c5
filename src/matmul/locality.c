#include "matmul/locality.h"

#include "matmul/panels.h"
#include "partition/partitioner.h"

/* Denser matrices name every row of B all the time, in any order. */
static const double MOST_DENSITY = 0.005;

/* Ordering wins only part of the cycles that go to fetching again. They must be this share of a
 * plan's, and in so many runs must add up to the time that ordering takes. */
static const double LEAST_SHARE_REFETCHING = 0.4, RUNS = 200, ORDERING_CYCLES_AN_ENTRY = 1500;

/* Clusters need not grow much past a cache. */
enum { MOST_CLUSTER_ROWS = 1 << 14, PROBED_ROWS = 64 };

/* Of the meetings of two rows in a column, the share beyond chance that are not the pair's first.
 */
static const double LEAST_SHARE_MEETING_AGAIN = 0.02;

bool tw_locality_may_pay(const tw_matmul_model *model, const tw_matmul_schedule *s) {
    const tw_matmul_problem *problem = model->problem;
    const tw_choice *choice = &s->layout.choice;
    const tw_profile *profile = &model->survey->entries;
    if (!tw_is_core(model->target) || model->target->levels < 3 || model->product->sampled ||
        choice->straddle || choice->kernel->narrow || model->survey->side > 1 ||
        problem->c_order != TW_BY_ROWS ||
        (double)profile->pattern->entries > MOST_DENSITY * (double)problem->m * (double)problem->k)
        return false;
    const double row = (double)(choice->panel * tw_element_bytes(choice));
    const double misses = tw_expected_misses(
        profile, model->target->core[TW_USABLE] * (double)model->target->level[1].bytes / row);
    const double again = misses * (double)profile->pattern->entries - (double)profile->used;
    const double rate = tw_level_for(model->target, (double)profile->used * row)->rate;
    const double cycles = again / (double)choice->parts *
                          (double)tw_ceil_div(tw_widest_slice(choice, problem), choice->panel) *
                          (row + 2 * model->target->core[TW_RUN_START]) / rate;
    return cycles > LEAST_SHARE_REFETCHING * tw_total(tw_cycles_of(&s->cost)) &&
           RUNS * cycles > ORDERING_CYCLES_AN_ENTRY * (double)profile->pattern->entries;
}

/* In a mesh or a community, rows that share one column tend to share another, in whatever order
 * they come. One pass tells so, against a few rows that each have a bit in the columns that they
 * name. */
static tw_status probe(const tw_pattern *pattern, bool *clustered) {
    uint64_t *named = tw_allocate_zeros(pattern->columns, sizeof *named);
    if (!named)
        return TW_ERROR_MEMORY;
    const int64_t *pointers = pattern->pointers, gap = tw_ceil_div(pattern->rows, PROBED_ROWS);
    for (int64_t row = 0; row < pattern->rows; row += gap)
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++)
            named[pattern->indices[i]] |= (uint64_t)1 << row / gap;
    int64_t meetings = 0, again = 0;
    for (int64_t row = 0; row < pattern->rows; row++) {
        uint64_t met = 0;
        for (int64_t i = pointers[row]; i < pointers[row + 1]; i++) {
            const uint64_t probed = named[pattern->indices[i]];
            /* A column that most rows name tells nothing. */
            if (probed && row % gap && __builtin_popcountll(probed) < PROBED_ROWS / 4) {
                meetings += __builtin_popcountll(probed);
                again += __builtin_popcountll(probed & met);
                met |= probed;
            }
        }
    }
    free(named);
    const double length = (double)pattern->entries / (double)pattern->rows;
    const double by_chance = length * length / (2 * (double)pattern->columns);
    *clustered = (double)again > (by_chance + LEAST_SHARE_MEETING_AGAIN) * (double)meetings;
    return TW_OK;
}

tw_status tw_order_rows(const tw_pattern *pattern, tw_pattern **out, int32_t **order) {
    bool clustered;
    TW_TRY(probe(pattern, &clustered));
    if (!clustered)
        return TW_OK;
    tw_pattern *ordered = *out =
        tw_pattern_create(pattern->rows, pattern->columns, pattern->entries);
    *order = tw_allocate(pattern->rows, sizeof **order);
    if (!ordered || !*order || !(ordered->origins = tw_allocate(pattern->entries, sizeof(int64_t))))
        return TW_ERROR_MEMORY;
    const tw_hypergraph rows = {pattern->rows, pattern->columns,  NULL,
                                NULL,          pattern->pointers, pattern->indices};
    TW_TRY(tw_order_vertices(&rows, MOST_CLUSTER_ROWS, *order));
    for (int64_t i = 0, place = 0; i < pattern->rows; ordered->pointers[++i] = place) {
        for (int64_t entry = pattern->pointers[(*order)[i]];
             entry < pattern->pointers[(*order)[i] + 1]; entry++) {
            ordered->indices[place] = pattern->indices[entry];
            ordered->origins[place++] = entry;
        }
    }
    return TW_OK;
}
