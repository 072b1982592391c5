/* Coordinates are whole numbers, which no locale changes. Each panel has its own scale. */
#include "plan/load.h"
#include "plan/report.h"

enum {
    MARGIN = 20,
    WIDTH = TW_FIGURE_WIDTH,
    MOST_PANELS = 8,
    HEADING = 40,
    LEGEND = 24,
    PANEL = 150,
    BARS = 96,
    MOST_BARS = WIDTH / 2,
    KINDS = 3
};

static const struct {
    const char *name, *colour;
} kinds[KINDS] = {{"exchange", "#dd8452"}, {"compute", "#4c72b0"}, {"reduce", "#55a868"}};

static void put_escaped(FILE *svg, const char *text) {
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            fprintf(svg, "&#%d;", *text);
        else
            fputc(*text, svg);
    }
}

static void draw_bar(FILE *svg, int left, int width, int bottom, tw_cycles cycles, double scale) {
    const double parts[KINDS] = {cycles.exchange, cycles.compute, cycles.reduce};
    double sum = 0;
    for (int kind = 0, below = 0; kind < KINDS; kind++) {
        sum += parts[kind];
        const int top = (int)ceil(sum * scale - 1e-9);
        if (top > below)
            fprintf(svg, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", left,
                    bottom - top, width, top - below, kinds[kind].colour);
        below = top;
    }
}

/* With more than MOST_BARS tiles, a bar shows the slowest of several neighbours. */
static void draw_stage(FILE *svg, const tw_schedule *schedule, int64_t index, int top) {
    const tw_stage *stage = tw_stage_at(schedule, index);
    const int64_t tiles = schedule->target.tiles, count = tw_min(tiles, MOST_BARS);
    tw_cycles bars[MOST_BARS] = {0};
    double tallest = 1;
    for (int64_t next = stage->first; next < stage->first + stage->count;) {
        tw_cycles *bar = &bars[tw_task_at(schedule, next)->tile * count / tiles];
        const tw_cycles cycles = tw_tile_load(schedule, stage, &next).cycles;
        *bar = tw_total(cycles) > tw_total(*bar) ? cycles : *bar;
        tallest = fmax(tallest, tw_total(cycles));
    }
    const tw_load load = tw_stage_load(schedule, stage);
    const int bottom = top + 24 + BARS;
    fprintf(svg,
            "<text x=\"%d\" y=\"%d\">%s: %" PRId64
            " busy, the slowest for %.0f cycles before the barrier; %" PRId64
            " bytes exchanged</text>\n",
            MARGIN, top + 14, stage->name, load.tiles, tallest, load.exchange_bytes);
    for (int i = 0; i < count; i++) {
        const int left = (int)tw_share(WIDTH, count, i),
                  width = (int)tw_share(WIDTH, count, i + 1) - left;
        draw_bar(svg, MARGIN + left, width - (width > 4), bottom, bars[i], BARS / tallest);
    }
    fprintf(svg,
            "<path d=\"M%d %dh%d\" stroke=\"#444\"/>\n<g fill=\"#666\" font-size=\"11\">"
            "<text x=\"%d\" y=\"%d\">tile 0</text>"
            "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">tile %" PRId64 "</text></g>\n",
            MARGIN, bottom, WIDTH, MARGIN, bottom + 14, MARGIN + WIDTH, bottom + 14, tiles - 1);
}

bool tw_draw_plan(FILE *svg, const void *plan) {
    const tw_schedule *schedule = ((const tw_plan *)plan)->schedule;
    const int panels = (int)tw_min(schedule->stages.count, MOST_PANELS);
    const int legend = HEADING + (schedule->operation->draw ? TW_FIGURE_HEIGHT : 0);
    fprintf(svg,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "font-family=\"sans-serif\" font-size=\"13\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
            "<text x=\"%d\" y=\"26\" font-weight=\"bold\">%s on ",
            WIDTH + 2 * MARGIN, legend + LEGEND + PANEL * panels, MARGIN,
            schedule->operation->name);
    put_escaped(svg, schedule->target.name);
    fprintf(svg, ": %.0f cycles, modelled</text>\n", tw_total(tw_schedule_load(schedule).cycles));
    if (schedule->operation->draw) {
        fprintf(svg, "<g transform=\"translate(%d %d)\">\n", MARGIN, HEADING);
        if (!schedule->operation->draw(svg, plan))
            return false;
        fputs("</g>\n", svg);
    }
    for (int kind = 0; kind < KINDS; kind++)
        fprintf(svg,
                "<rect x=\"%d\" y=\"%d\" width=\"12\" height=\"12\" fill=\"%s\"/><text x=\"%d\" "
                "y=\"%d\">%s</text>\n",
                MARGIN + 100 * kind, legend, kinds[kind].colour, MARGIN + 100 * kind + 18,
                legend + 11, kinds[kind].name);
    if (panels < schedule->stages.count)
        fprintf(svg, "<text x=\"%d\" y=\"%d\">The first %d of %" PRId64 " stages.</text>\n",
                MARGIN + 100 * KINDS, legend + 11, panels, schedule->stages.count);
    for (int stage = 0; stage < panels; stage++)
        draw_stage(svg, schedule, stage, legend + LEGEND + PANEL * stage);
    fputs("</svg>\n", svg);
    return true;
}
