/* A product's pattern, as SVG. It is read back from the plan's stream, so the picture shows what
 * the tiles will really multiply. A cell has the colour of the part, or run of parts, with most of
 * its entries, and is darker the fuller it is. Lines mark where each part's bands begin. */
#include "plan/report.h"
#include "sparse/product/schedule.h"

enum {
    MOST_CELLS = 96,
    SHADES = 4,
    COLOURS = 8,
    MOST_COLOURED = 24,
    MOST_LINES = 2048,
    HEIGHT = TW_FIGURE_HEIGHT - 56
};

static const char *const colours[COLOURS] = {"#1f5fa8", "#c8551b", "#2a8040", "#8a3fa8",
                                             "#a8861f", "#178a94", "#b82e5c", "#555555"};

typedef struct {
    int64_t entries;
    int32_t part, lead; /* a running majority vote */
} cell;

typedef struct {
    const tw_layout *layout;
    int64_t m, k, rows, columns; /* of the matrix, and of cells */
    int width, height;           /* of a cell */
    int64_t fullest;
    cell *cells;
    int32_t *row_of_slot;
} drawing;

static int64_t row_of_piece(const drawing *d, int64_t piece) {
    const int64_t to =
        d->layout->split_k.destinations ? d->layout->split_k.destinations[piece] : piece;
    return to >= 0 ? to : d->row_of_slot[~to];
}

static void mark(drawing *d, int64_t part, int64_t row, int64_t column) {
    cell *c = &d->cells[row * d->rows / d->m * d->columns + column * d->columns / d->k];
    const int64_t parts = d->layout->config.parts;
    part = part * tw_min(parts, MOST_COLOURED) / parts;
    c->part = c->lead ? c->part : (int32_t)part;
    c->lead += c->part == part ? 1 : -1;
    d->fullest = tw_max(d->fullest, ++c->entries);
}

typedef struct {
    drawing *d;
    int64_t part, first_piece, first_rank;
} sweep_place;

static void mark_entry(void *context, int64_t place, int64_t row, int64_t b_row) {
    (void)place;
    const sweep_place *at = context;
    const tw_layout *layout = at->d->layout;
    const int64_t rank = at->first_rank + b_row;
    mark(at->d, at->part, row_of_piece(at->d, at->first_piece + row),
         layout->config.kernel->run * (layout->config.packed
                                           ? tw_columns_of(layout, &layout->parts[at->part])[rank]
                                           : rank));
}

static void mark_parts(drawing *d) {
    const tw_layout *layout = d->layout;
    const tw_split_k *split_k = &layout->split_k;
    for (int64_t i = 0;
         split_k->combiners && i < split_k->combiners[layout->config.parts].first_sum; i++)
        for (int64_t slot = 0; slot < split_k->sums[i].depth; slot++)
            d->row_of_slot[split_k->sums[i].first_slot + slot] = split_k->sums[i].row;
    for (int64_t part = 0; part < layout->config.parts; part++) {
        for (int64_t i = layout->parts[part].first_block; i < layout->parts[part + 1].first_block;
             i++) {
            const tw_block *block = tw_block_at(layout, i);
            for (int64_t sweep = block->first_sweep; sweep < block[1].first_sweep; sweep++) {
                const tw_band_sweep *at = tw_sweep_at(layout, sweep);
                const int64_t first =
                    tw_band_begin(layout->parts[part].used, layout->config.bands, at->band);
                tw_visit_entries(layout, at, mark_entry,
                                 &(sweep_place){d, part, block->first_piece, first});
            }
        }
    }
}

/* A colour and a shade, or -1 for an empty cell. */
static int ink_of(const drawing *d, const cell *c) {
    const double fullness = sqrt((double)c->entries / (double)d->fullest);
    return c->entries ? c->part % COLOURS * SHADES + (int)ceil(SHADES * fullness) - 1 : -1;
}

/* A path for each ink, with a stroke for each run of cells. */
static void draw_cells(FILE *svg, const drawing *d, int ink) {
    bool begun = false;
    for (int64_t row = 0; row < d->rows; row++) {
        const cell *line = d->cells + row * d->columns;
        for (int64_t column = 0, end; column < d->columns; column = end + 1) {
            for (end = column; end < d->columns && ink_of(d, &line[end]) == ink;)
                end++;
            if (end == column)
                continue;
            if (!begun)
                fprintf(svg, "<path fill=\"%s\" fill-opacity=\"0.%02d\" d=\"",
                        colours[ink / SHADES], (ink % SHADES + 1) * 90 / SHADES);
            begun = true;
            const int length = (int)(end - column) * d->width;
            fprintf(svg, "M%d %dh%dv%dh-%dz", (int)column * d->width, (int)row * d->height, length,
                    d->height, length);
        }
    }
    fputs(begun ? "\"/>\n" : "", svg);
}

static void draw_line(FILE *svg, const drawing *d, int64_t column, int64_t top, int64_t bottom) {
    fprintf(svg, "M%d %dV%d", (int)(column * d->columns * d->width / d->k),
            (int)(top * d->rows * d->height / d->m), (int)(bottom * d->rows * d->height / d->m));
}

static void draw_bands(FILE *svg, const drawing *d) {
    const tw_config *config = &d->layout->config;
    fputs("<path class=\"bands\" stroke=\"black\" fill=\"none\" d=\"", svg);
    for (int64_t i = 1; i < config->parts; i++)
        if (d->layout->parts[i].extent.range_begin != d->layout->parts[i - 1].extent.range_begin)
            draw_line(svg, d, d->layout->parts[i].extent.range_begin, 0, d->m);
    for (int64_t i = 0;
         config->packed && i < config->parts && config->parts * config->bands <= MOST_LINES; i++) {
        const tw_part *part = &d->layout->parts[i];
        int64_t top = d->m, bottom = 0;
        for (int64_t piece = part->extent.first_piece; piece < part[1].extent.first_piece;
             piece++) {
            top = tw_min(top, row_of_piece(d, piece));
            bottom = tw_max(bottom, row_of_piece(d, piece) + 1);
        }
        for (int64_t band = 1; band < tw_min(config->bands, part->used); band++)
            draw_line(
                svg, d,
                (int64_t)config->kernel->run *
                    tw_columns_of(d->layout, part)[tw_band_begin(part->used, config->bands, band)],
                top, bottom);
    }
    fprintf(svg, "M0 0H%dV%dH0z\"/>\n", (int)d->columns * d->width, (int)d->rows * d->height);
}

bool tw_draw_pattern(FILE *svg, const tw_plan *plan) {
    const tw_product_schedule *s = tw_as_product(plan->schedule);
    const tw_config *config = &s->layout.config;
    drawing d = {.layout = &s->layout,
                 .m = tw_max(s->key.problem.m, 1),
                 .k = tw_max(s->key.problem.k, 1),
                 .fullest = 1};
    d.rows = tw_min(d.m, MOST_CELLS / 2);
    d.columns = tw_min(d.k, MOST_CELLS);
    d.height = (int)(HEIGHT / d.rows);
    d.width = (int)(TW_FIGURE_WIDTH / d.columns);
    fprintf(svg,
            "<text y=\"14\">A is %" PRId64 " x %" PRId64 " with %" PRId64
            " entries. Parts (colours, in runs): %" PRId64 ". Bands (lines): %" PRId64
            ". Slices of n: %" PRId64 ". Passes: %" PRId64 ".</text>\n",
            s->key.problem.m, s->key.problem.k, s->layout.entries, config->parts,
            config->k_split * config->bands, config->n_split, config->passes);
    d.cells = tw_allocate_zeros(d.rows * d.columns, sizeof *d.cells);
    d.row_of_slot = tw_allocate_zeros(s->layout.split_k.slots, sizeof *d.row_of_slot);
    const bool drawn = d.cells && d.row_of_slot;
    if (drawn) {
        mark_parts(&d);
        fputs("<g transform=\"translate(0 26)\" shape-rendering=\"crispEdges\">\n", svg);
        for (int ink = 0; ink < COLOURS * SHADES; ink++)
            draw_cells(svg, &d, ink);
        draw_bands(svg, &d);
        fputs("</g>\n", svg);
    }
    free(d.cells);
    free(d.row_of_slot);
    return drawn;
}
