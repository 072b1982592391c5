/* Whole rows go in ranges of equal weight. Split-K works on the pattern of blocks: its columns are
 * cut into ranges with equal numbers of blocks, the parts go to the ranges in proportion, and a
 * range's blocks go to its parts in equal runs, row by row. Strips go to the partitioner. */
#include "sparse/parts.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "partition/partitioner.h"
#include "partition/strips.h"
#include "sparse/formats/format.h"

/* In balancing whole rows, what starting and storing one costs, counted in entries. */
enum { ROW_WEIGHT = 3 };

/* Fewer light rows or columns change no tile's load enough to repay a second build. */
enum { ONE_LIGHT_IN = 100 };

/* The row nearest to an equal share of the weight. */
static int64_t part_begin(const tw_analysis *analysis, const tw_pattern *pattern, int64_t parts,
                          int64_t part) {
    const int64_t low = tw_row_at_share(pattern, 0, parts, part);
    const int64_t grain = tw_max(analysis->height, tw_grain_for(pattern->rows / 4, parts));
    return part == parts ? pattern->rows : tw_min(pattern->rows, (low + grain / 2) / grain * grain);
}

/* A pattern's pointers, with each row as long as its weight. NULL when memory runs out. */
static int64_t *weigh_rows(const tw_reuse *reuse, const tw_kernel *kernel) {
    const tw_pattern *pattern = reuse->pattern;
    const tw_packed_format *format = tw_format_of(kernel);
    const int64_t long_row = (int64_t)tw_mean_of_longest(reuse, 2 * kernel->rows);
    int64_t *weights = tw_allocate_zeros(pattern->rows + 1, sizeof *weights);
    for (int64_t row = 0; weights && row < pattern->rows; row++) {
        const int64_t length = pattern->pointers[row + 1] - pattern->pointers[row];
        weights[row + 1] =
            weights[row] + (format->weigh ? format->weigh(length, long_row) : length + ROW_WEIGHT);
    }
    return weights;
}

static tw_status partition_rows(const tw_analysis *analysis, const tw_config *config,
                                tw_partitioning *partitioning) {
    const tw_pattern *pattern = analysis->entries.pattern;
    const int64_t *pointers = pattern->pointers,
                  *blocks = tw_blocks_of(analysis)->pattern->pointers;
    partitioning->pieces = tw_allocate(pattern->rows, sizeof *partitioning->pieces);
    int64_t *weights = partitioning->pieces ? weigh_rows(&analysis->entries, config->kernel) : NULL;
    if (!weights)
        return TW_ERROR_MEMORY;
    const tw_pattern weighted = {
        .rows = pattern->rows, .entries = weights[pattern->rows], .pointers = weights};
    for (int64_t row = 0; row < pattern->rows; row++)
        partitioning->pieces[row] = (tw_row_piece){pointers[row], (int32_t)row,
                                                   (int32_t)(pointers[row + 1] - pointers[row])};
    for (int64_t part = 0; part < config->parts; part++) {
        tw_extent *extent = &partitioning->extents[part];
        extent[1].first_piece = part_begin(analysis, &weighted, config->parts, part + 1);
        const int64_t first = tw_ceil_div(extent->first_piece, analysis->side);
        const int64_t end = tw_ceil_div(extent[1].first_piece, analysis->side);
        *extent = (tw_extent){extent->first_piece, end - first, blocks[end] - blocks[first],
                              pattern->columns, 0};
    }
    free(weights);
    return TW_OK;
}

/* A light row or column holds at most a tenth of the mean. */
static bool is_light(int64_t count, const tw_pattern *mask, int64_t lines) {
    return (double)count * 10 * (double)lines <= (double)mask->entries;
}

static bool is_light_row(const tw_pattern *mask, int64_t row) {
    return is_light(mask->pointers[row + 1] - mask->pointers[row], mask, mask->rows);
}

static int64_t *count_columns(const tw_reuse *blocks) {
    int64_t *counts = tw_allocate_zeros(blocks->used, sizeof *counts);
    for (int64_t block = 0; counts && block < blocks->pattern->entries; block++)
        counts[blocks->ranks[block]]++;
    return counts;
}

tw_status tw_has_light_lines(const tw_analysis *analysis, bool *found) {
    const tw_reuse *blocks = tw_blocks_of(analysis);
    const tw_pattern *mask = blocks->pattern;
    int64_t *counts = count_columns(blocks);
    if (!counts)
        return TW_ERROR_MEMORY;
    int64_t columns = mask->columns - blocks->used, rows = 0;
    for (int64_t rank = 0; rank < blocks->used; rank++)
        columns += is_light(counts[rank], mask, mask->columns);
    for (int64_t row = 0; row < mask->rows; row++)
        rows += mask->pointers[row + 1] > mask->pointers[row] && is_light_row(mask, row);
    *found = columns * ONE_LIGHT_IN > mask->columns || rows * ONE_LIGHT_IN > mask->rows;
    free(counts);
    return TW_OK;
}

typedef struct {
    int64_t blocks, assigned, first_part, first_column, columns;
} range;

typedef struct {
    int64_t latest_row; /* plus one */
    int64_t piece, place;
} cursor;

typedef struct {
    const tw_analysis *analysis;
    const tw_reuse *blocks;
    const tw_config *config;
    tw_partitioning *partitioning;
    range *ranges;     /* and one more */
    int32_t *range_of; /* each rank of the blocks */
    int32_t *order;    /* of the block rows */
    int32_t *part_of;  /* each block */
    cursor *cursors;   /* of each part */
} assignment;

/* Unused columns go with the next used one, or with the light ones. */
static void cut_ranges(assignment *d, const int64_t *counts) {
    const tw_pattern *mask = d->blocks->pattern;
    const int64_t k_split = d->config->k_split, parts = d->config->parts;
    int64_t at = 0, before = 0, columns = 0;
    for (int light = 0; light < 2; light++) {
        for (int64_t rank = 0; rank < d->blocks->used; rank++) {
            if ((d->config->reordered && is_light(counts[rank], mask, mask->columns)) != light)
                continue;
            at += at + 1 < k_split && d->ranges[at].blocks > 0 &&
                  before + counts[rank] / 2 >= tw_share(mask->entries, k_split, at + 1);
            const int64_t width = d->config->reordered ? 1 : d->blocks->columns[rank] + 1 - columns;
            d->range_of[rank] = (int32_t)at;
            if (!d->ranges[at].blocks)
                d->ranges[at].first_column = d->blocks->columns[rank];
            d->ranges[at].blocks += counts[rank];
            d->ranges[at].columns += width;
            before += counts[rank];
            columns += width;
        }
    }
    before = 0;
    for (range *r = d->ranges; r < d->ranges + k_split; r++) {
        before += r->blocks;
        const int64_t fair =
            llround((double)parts * (double)before / (double)tw_max(mask->entries, 1));
        r[1].first_part =
            tw_min(tw_max(fair, r->first_part + 1), parts - (d->ranges + k_split - r - 1));
        for (int64_t part = r->first_part; part < r[1].first_part; part++) {
            d->partitioning->extents[part].range =
                tw_min(r->columns * d->analysis->side, d->analysis->entries.pattern->columns);
            d->partitioning->extents[part].range_begin = r->first_column * d->analysis->side;
        }
    }
}

static tw_status assign_blocks(assignment *d) {
    const tw_pattern *mask = d->blocks->pattern;
    int64_t listed = 0;
    for (int light = 0; light < 2; light++)
        for (int64_t row = 0; row < mask->rows; row++)
            if ((d->config->reordered && is_light_row(mask, row)) == light)
                d->order[listed++] = (int32_t)row;
    for (int64_t i = 0; i < listed; i++) {
        const int64_t row = d->order[i];
        TW_TRY(tw_poll_between(mask->pointers[row], mask->pointers[row + 1]));
        for (int64_t block = mask->pointers[row]; block < mask->pointers[row + 1]; block++) {
            if (!d->config->strips) {
                range *r = &d->ranges[d->range_of[d->blocks->ranks[block]]];
                d->part_of[block] =
                    (int32_t)(r->first_part +
                              r->assigned++ * (r[1].first_part - r->first_part) / r->blocks);
            }
            const int32_t part = d->part_of[block];
            d->partitioning->extents[part].blocks++;
            d->partitioning->extents[part].block_rows += d->cursors[part].latest_row != row + 1;
            d->cursors[part].latest_row = row + 1;
        }
    }
    return TW_OK;
}

/* Advances each part's cursor over one row. The first pass only counts; the second also writes. */
static void follow_row(assignment *d, int64_t row) {
    const tw_pattern *pattern = d->analysis->entries.pattern, *mask = d->blocks->pattern;
    const int shift = __builtin_ctzll((uint64_t)d->analysis->side);
    tw_partitioning *partitioning = d->partitioning;
    int64_t block = mask->pointers[row >> shift];
    for (int64_t entry = pattern->pointers[row]; entry < pattern->pointers[row + 1]; entry++) {
        while (mask->indices[block] < pattern->indices[entry] >> shift)
            block++;
        cursor *c = &d->cursors[d->part_of[block]];
        const bool fresh = c->latest_row != row + 1;
        c->latest_row = row + 1;
        c->piece += fresh;
        if (partitioning->pieces) {
            tw_row_piece *piece = &partitioning->pieces[c->piece - 1];
            if (fresh)
                *piece = (tw_row_piece){c->place, (int32_t)row, 0};
            piece->count++;
            partitioning->entries[c->place] = entry;
        }
        c->place++;
    }
}

static tw_status follow_rows(assignment *d) {
    const int64_t side = d->analysis->side, rows = d->analysis->entries.pattern->rows;
    const int64_t *pointers = d->blocks->pattern->pointers;
    for (int64_t i = 0; i < d->blocks->pattern->rows; i++) {
        TW_TRY(tw_poll_between(pointers[d->order[i]], pointers[d->order[i] + 1]));
        for (int64_t row = d->order[i] * side; row < tw_min(rows, d->order[i] * side + side); row++)
            follow_row(d, row);
    }
    return TW_OK;
}

/* A counting sort of the entries by part. */
static tw_status sort_entries(assignment *d) {
    tw_partitioning *partitioning = d->partitioning;
    for (int64_t part = 0; part < d->config->parts; part++)
        d->cursors[part] = (cursor){0};
    TW_TRY(follow_rows(d));
    cursor next = {0};
    for (int64_t part = 0; part < d->config->parts; part++) {
        const cursor counted = d->cursors[part];
        d->cursors[part] = next;
        next = (cursor){0, next.piece + counted.piece, next.place + counted.place};
        partitioning->extents[part + 1].first_piece = next.piece;
    }
    partitioning->pieces = tw_allocate(next.piece, sizeof *partitioning->pieces);
    partitioning->entries = tw_allocate(next.place, sizeof *partitioning->entries);
    if (!partitioning->pieces || !partitioning->entries)
        return TW_ERROR_MEMORY;
    return follow_rows(d);
}

static const double IMBALANCE = 0.03;

/* A strip that is more than this share of a part is split, or no partition could balance. */
enum { STRIPS_A_PART = 2 };

/* Gives each block its part. */
static tw_status partition_strips(const tw_analysis *analysis, const tw_config *config,
                                  int32_t *part_of) {
    tw_pattern *mask = (tw_pattern *)tw_blocks_of(analysis)->pattern;
    const tw_pattern *strips =
        config->strips == TW_COLUMN_STRIPS ? tw_pattern_transpose(mask) : mask;
    const int64_t most = analysis->partition
                             ? INT64_MAX
                             : tw_max(1, tw_ceil_div(mask->entries, STRIPS_A_PART * config->parts));
    tw_strip_graph graph = {0};
    tw_status status = strips ? tw_hgraph_of_rows(strips, most, &graph) : tw_null_status();
    int32_t *found = tw_allocate(graph.hypergraph.vertices, sizeof *found);
    if (status == TW_OK && !found)
        status = TW_ERROR_MEMORY;
    if (status == TW_OK && !analysis->partition)
        status = tw_run_partitioner(analysis->partitioner, &graph.hypergraph,
                                    &(tw_partition_goal){config->parts, IMBALANCE, 0}, found);
    const int32_t *parts = analysis->partition ? analysis->partition : found;
    for (int64_t v = 0, block = 0; status == TW_OK && v < graph.hypergraph.vertices; v++)
        for (const int64_t end = block + graph.weights[v]; block < end; block++)
            part_of[strips == mask ? block : strips->origins[block]] = parts[v];
    free(found);
    tw_clear_strip_graph(&graph);
    return status;
}

static tw_status partition_blocks(const tw_analysis *analysis, const tw_config *config,
                                  tw_partitioning *partitioning) {
    const tw_reuse *blocks = tw_blocks_of(analysis);
    int64_t *counts = count_columns(blocks);
    assignment d = {analysis,
                    blocks,
                    config,
                    partitioning,
                    tw_allocate_zeros(config->k_split + 1, sizeof(range)),
                    tw_allocate(blocks->used, sizeof(int32_t)),
                    tw_allocate(blocks->pattern->rows, sizeof(int32_t)),
                    tw_allocate(blocks->pattern->entries, sizeof(int32_t)),
                    tw_allocate_zeros(config->parts, sizeof(cursor))};
    tw_status status = TW_ERROR_MEMORY;
    if (counts && d.ranges && d.range_of && d.order && d.part_of && d.cursors)
        status = config->strips ? partition_strips(analysis, config, d.part_of) : TW_OK;
    if (status == TW_OK && !config->strips)
        cut_ranges(&d, counts);
    if (status == TW_OK)
        status = assign_blocks(&d);
    if (status == TW_OK)
        status = sort_entries(&d);
    free(counts);
    free(d.ranges);
    free(d.range_of);
    free(d.order);
    free(d.part_of);
    free(d.cursors);
    return status;
}

tw_status tw_partition_entries(const tw_analysis *analysis, const tw_config *config,
                               tw_partitioning *partitioning) {
    partitioning->extents = tw_allocate_zeros(config->parts + 1, sizeof *partitioning->extents);
    if (!partitioning->extents)
        return TW_ERROR_MEMORY;
    return config->split_rows ? partition_blocks(analysis, config, partitioning)
                              : partition_rows(analysis, config, partitioning);
}

void tw_clear_partitioning(tw_partitioning *partitioning) {
    free(partitioning->extents);
    free(partitioning->pieces);
    free(partitioning->entries);
}
