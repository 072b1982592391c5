/* A task takes tiles, and passes each over the rows that it sees, a chunk at a time. The table in
 * kernel/attention/attention.h says what the lanes and the rows are in each pass. */
#include <string.h>

#include "ops/attention/attention.h"
#include "ops/attention/matrix.h"

/* A multiple of every register tile's height, and few enough that the scores stay in L1. */
enum { CHUNK = 96 };

typedef struct {
    const tw_attention_problem *p;
    const tw_kernel_set *set;
    const tw_tiling *tiling;
    tw_pass_kind pass; /* each tile's first */
    bool by_items;
    tw_attention_tile tile;
    char *packed[2], *packed_bias;
    int32_t *iota; /* 0, 1, 2 and so on, through the depths */

    /* The tile. */
    matrix in_lanes[2], in_rows[2], results[2], bias; /* the bias has a column for each lane */
    char *statistics;
    const tw_tile_start *start;
    int64_t first; /* the index of lane 0 */
} context;

/* Some of a tile's lanes, on their way over its rows. */
typedef struct {
    const tw_attention_pass *kernel; /* NULL: to the keys */
    int sides;                       /* how many of a chunk's two operands it reads */
    int64_t first, count, width;
    bool masked;          /* some row so far is hidden from some lane */
    int64_t before, rows; /* of scores that are kept; and in the chunk so far */
    int32_t indices[CHUNK];
    uint64_t lanes[CHUNK];
} sweep;

static int64_t row_bytes(const context *c, int64_t depth) {
    return tw_round_up(depth, tw_lanes_of(c->set)) * tw_real_bytes(c->set);
}

/* Gives the bytes that it takes. Without scratch it only counts. */
static int64_t take_scratch(context *c, char *scratch) {
    const tw_attention_problem *p = c->p;
    const int64_t row = row_bytes(c, c->tiling->width);
    const int64_t deepest = tw_max(p->depth, p->value_depth),
                  scores =
                      (c->pass == TW_SCORE ? c->tiling->most_columns : CHUNK) + TW_SPARE_SCORES;
    const struct {
        char **place;
        int64_t bytes;
    } parts[] = {{&c->tile.operands[0], (p->depth + 1) * row},
                 {&c->tile.operands[1], p->backward * (p->value_depth + 1) * row},
                 {&c->tile.sums[0], (p->backward ? p->depth : p->value_depth) * row},
                 {&c->tile.sums[1], (c->pass == TW_AT_KEYS) * p->value_depth * row},
                 {&c->tile.statistics, TW_STATISTICS * row},
                 {&c->tile.scores, scores * row},
                 {&c->tile.products, p->backward * scores * row},
                 {&c->tile.at_keys[0], c->by_items * p->keys * row_bytes(c, p->depth)},
                 {&c->tile.at_keys[1], c->by_items * p->keys * row_bytes(c, p->value_depth)},
                 {&c->packed_bias, p->biased * (CHUNK + TW_SPARE_SCORES) * row},
                 {&c->packed[0], (CHUNK + 1) * row_bytes(c, p->depth)},
                 {&c->packed[1], (CHUNK + 1) * row_bytes(c, p->value_depth)}};
    int64_t taken = tw_scratch_size(deepest * (int64_t)sizeof *c->iota);
    for (int i = 0; i < TW_COUNT_OF(parts); i++) {
        *parts[i].place = scratch ? scratch + taken : NULL;
        taken += tw_scratch_size(parts[i].bytes + TW_WINDOW_BYTES);
    }
    c->iota = (int32_t *)scratch;
    for (int32_t i = 0; scratch && i < deepest; i++)
        c->iota[i] = i;
    return taken;
}

int64_t tw_attention_scratch_bytes(const tw_attention_problem *p, const tw_kernel_set *set,
                                   const tw_tiling *tiling, int stage, bool by_items) {
    context c = {p, set, tiling, (tw_pass_kind)(p->backward + stage), .by_items = by_items};
    return tw_has_few_queries(p, set) ? tw_few_queries_scratch_bytes(p, set)
                                      : take_scratch(&c, NULL);
}

/* Some rows of x, at the sweep's columns, as rows of its width. */
static void pack_lanes(const context *c, const sweep *s, matrix x, const int32_t *rows,
                       int64_t count, char *to) {
    if (count)
        c->set->pack(&(tw_pack_args){x.data + s->first * x.column, x.dtype, x.row, x.column, x.rows,
                                     rows, count, s->count, s->width, to, 0, .cold = false});
}

static matrix transposed(matrix x) {
    return (matrix){x.data, x.dtype, x.column, x.row, x.depth, x.rows};
}

/* Into L2. Transposing kernels, and those that read an element at a time, go through rows in an
 * order that hardware prefetchers do not follow. */
static void prefetch_row(const matrix *x, int64_t row) {
    if (x->column <= 0 || x->column > (int64_t)sizeof(double))
        return;
    for (int64_t at = 0; at < x->depth * x->column; at += TW_CACHE_LINE)
        __builtin_prefetch(x->data + row * x->row + at, 0, 2);
}

/* A transposed operand can be read in place, unless its elements would share few of L1's sets. */
static bool is_read_in_place(const context *c, const sweep *s, const matrix *x) {
    const int64_t size = tw_real_bytes(c->set);
    return x->dtype == c->set->dtype && x->depth &&
           (x->column == size ||
            (s->width > 1 && x->row == size && x->column % (4 * TW_CACHE_LINE)));
}

static void pack_rows(const context *c, int side, matrix x, const int32_t *rows, int64_t count) {
    c->set->pack(&(tw_pack_args){x.data, x.dtype, x.row, x.column, x.rows, rows, count, x.depth,
                                 tw_round_up(x.depth, tw_lanes_of(c->set)), c->packed[side], 0,
                                 .cold = false});
}

/* Gives the bytes between a row's elements. */
static int64_t point_at_rows(const context *c, const sweep *s, int side, const char **rows) {
    const matrix x = c->in_rows[side];
    if (is_read_in_place(c, s, &x)) {
        for (int64_t i = 0; i < s->rows; i++)
            rows[i] = x.data + s->indices[i] * x.row;
        for (int64_t i = 0; c->first == 0 && s->width > 1 && s->sides > 1 && i < s->rows; i++)
            prefetch_row(&x, s->indices[i]); /* later tiles find them in cache */
        return x.column;
    }
    pack_rows(c, side, x, s->indices, s->rows);
    for (int64_t i = 0, pitch = row_bytes(c, x.depth); i < s->rows; i++)
        rows[i] = c->packed[side] + i * pitch;
    return tw_real_bytes(c->set);
}

static void run_chunk(const context *c, sweep *s) {
    const char *rows[2][CHUNK];
    uint64_t hidden = 0;
    for (int64_t i = 0; i < s->rows; i++)
        hidden |= ~s->lanes[i];
    hidden &= tw_lanes_between(0, s->count);
    tw_attention_chunk chunk = {s->rows,
                                {rows[0], rows[1]},
                                .lanes = hidden ? s->lanes : NULL,
                                .statistics = c->statistics,
                                s->indices,
                                s->before};
    for (int side = 0; side < s->sides; side++)
        chunk.apart[side] = point_at_rows(c, s, side, rows[side]);
    if (c->p->biased && s->sides > 1) {
        pack_lanes(c, s, c->bias, s->indices, s->rows, c->packed_bias);
        chunk.bias = c->packed_bias;
    }
    if (s->kernel)
        s->kernel->update(&c->tile, &chunk);
    else
        c->set->attention->to_keys(&c->tile, &chunk, s->count, c->packed);
    s->masked |= hidden != 0;
    s->before += c->pass == TW_SCORE ? s->rows : 0;
    s->rows = 0;
}

/* Appends rows that the same lanes see. */
static void add_rows(const context *c, sweep *s, int64_t first, int64_t end, uint64_t lanes) {
    lanes = lanes >> (s->first - c->first) & tw_lanes_between(0, s->count);
    while (lanes && first < end) {
        const int64_t at = s->rows, count = tw_min(end - first, CHUNK - at);
        for (int32_t i = 0; i < count; i++) {
            s->indices[at + i] = (int32_t)first + i;
            s->lanes[at + i] = lanes;
        }
        first += count;
        if ((s->rows += count) == CHUNK)
            run_chunk(c, s);
    }
}

/* Under a causal mask, the rows that the diagonal crosses each have lanes of their own. */
static void add_span(const context *c, sweep *s, tw_column_span span) {
    const tw_tiling *t = c->tiling;
    const int64_t begin = t->lower || t->upper ? tw_min(tw_max(c->first, span.first), span.end)
                                               : span.end,
                  end = tw_max(begin, tw_min(c->first + t->width, span.end));
    add_rows(c, s, span.first, begin, span.lanes);
    for (int64_t row = begin, lane = row - c->first; row < end; row++, lane++)
        add_rows(c, s, row, row + 1,
                 span.lanes & (t->lower ? UINT64_MAX << lane : tw_lanes_between(0, lane + 1)));
    add_rows(c, s, end, span.end, span.lanes);
}

static void run_pass(context *c, sweep *s, const tw_attention_pass *kernel, int sides) {
    s->kernel = kernel;
    s->sides = sides;
    s->before = s->rows = 0;
    if (kernel)
        kernel->begin(&c->tile);
    for (int64_t i = c->start->first_span; i < c->start[1].first_span; i++)
        add_span(c, s, ((const tw_column_span *)c->tiling->spans.items)[i]);
    if (s->rows)
        run_chunk(c, s);
    c->tile.kept = s->before;
    if (kernel)
        kernel->end(&c->tile);
}

static void add_to_keys(context *c, sweep *s) {
    for (int32_t i = 0; i < s->count; i++)
        s->indices[i] = (int32_t)s->first + i;
    for (int side = 0; side < 2; side++)
        pack_rows(c, side, c->in_lanes[side], s->indices, s->count);
    run_pass(c, s, NULL, 0);
}

static void store_results(const context *c, const sweep *s) {
    const int64_t size = tw_real_bytes(c->set);
    for (int i = 0; i < 2 && c->results[i].rows; i++) {
        const matrix x = c->results[i];
        char *to = x.depth ? x.data + s->first * x.row : NULL;
        if (to && s->width == 1)
            c->set->store(&(tw_store_args){c->tile.sums[i], 0, 1, x.depth, to, x.dtype, x.row,
                                           x.column, NULL});
        else if (to)
            c->set->store(&(tw_store_args){c->tile.sums[i], s->width * size, x.depth, s->count, to,
                                           x.dtype, x.column, x.row, NULL});
    }
    for (int64_t lane = 0; c->pass == TW_SCORE && !c->by_items && lane < s->count; lane++)
        for (int64_t i = 0; i < TW_STATISTICS; i++)
            memcpy(c->statistics + ((s->first + lane) * TW_STATISTICS + i) * size,
                   c->tile.statistics + (i * s->width + lane) * size, (size_t)size);
}

/* For `count` lanes from the index `first` on. False, with nothing stored, if a result is not
 * finite and that may be the doing of a hidden row, or of lifted weights. Likewise if a query or
 * its gradient is not, which would spoil the keys that are hidden from it. */
static bool run_lanes(context *c, int64_t first, int64_t count, bool lifted) {
    const int64_t width = tw_lanes_for(c->p, c->set, count);
    const tw_attention_pass *passes = c->set->attention->passes;
    sweep s; /* the arrays are written before they are read */
    s.first = first;
    s.count = count;
    s.width = width;
    s.masked = false;
    c->tile.vectors = (int)tw_ceil_div(width, tw_lanes_of(c->set));
    c->tile.lifted = lifted;
    for (int i = 0; i <= c->p->backward; i++)
        pack_lanes(c, &s, transposed(c->in_lanes[i]), c->iota, c->in_lanes[i].depth,
                   c->tile.operands[i]);
    for (int64_t i = first; width > 1 && i < first + count; i++) {
        prefetch_row(&c->results[0], i);
        if (i + count < c->tiling->rows)
            prefetch_row(&c->in_lanes[0], i + count);
    }
    run_pass(c, &s, &passes[width > 1 ? c->pass : TW_ONE_QUERY], 2);
    if (c->pass == TW_SCORE)
        run_pass(c, &s, &passes[TW_AT_QUERIES], 1);
    for (int i = 0; (s.masked || lifted) && i < 2; i++)
        if (!c->set->all_finite(c->tile.sums[i], c->results[i].depth * width) ||
            (c->pass == TW_SCORE &&
             !c->set->all_finite(c->tile.operands[i], c->in_lanes[i].depth * width)))
            return false;
    store_results(c, &s);
    if (c->by_items)
        add_to_keys(c, &s);
    return true;
}

/* One lane alone visits only the rows that it sees. */
static void run_tile(context *c, int64_t count) {
    const bool lifted = c->pass == TW_ATTEND;
    if (tw_lanes_for(c->p, c->set, count) > 1 && run_lanes(c, c->first, count, lifted))
        return;
    for (int64_t i = c->first; i < c->first + count; i++)
        if (!run_lanes(c, i, 1, lifted))
            run_lanes(c, i, 1, false);
}

static void enter_item(context *c, const tw_attention_call *call, int64_t item) {
    const bool at_keys = c->pass == TW_AT_KEYS;
    matrix *by_query = at_keys ? c->in_rows : c->in_lanes,
           *by_key = at_keys ? c->in_lanes : c->in_rows;
    by_query[0] = item_of(call->q, item);
    by_query[1] = item_of(call->out, item);
    by_key[0] = item_of(call->k, item);
    by_key[1] = item_of(call->v, item);
    c->results[0] = c->pass == TW_ATTEND ? by_query[1] : item_of(call->at[at_keys], item);
    c->results[1] = item_of(at_keys ? call->at[2] : NULL, item);
    c->bias = item_of(&call->bias, item);
    c->bias = at_keys ? c->bias : transposed(c->bias);
}

/* An item's sums at the keys start at zero, and go to the gradients after its last tile. */
static void clear_keys(const context *c) {
    memset(c->tile.at_keys[0], 0, (size_t)(c->p->keys * row_bytes(c, c->p->depth)));
    memset(c->tile.at_keys[1], 0, (size_t)(c->p->keys * row_bytes(c, c->p->value_depth)));
}

static void store_keys(const context *c, const tw_attention_call *call, int64_t item) {
    c->set->dense->axpby(c->p->scale, c->tile.at_keys[0], 0, NULL,
                         c->p->keys * tw_ceil_div(c->p->depth, tw_lanes_of(c->set)));
    for (int side = 0; side < 2; side++) {
        const matrix x = item_of(call->at[1 + side], item);
        if (x.rows && x.depth)
            c->set->store(&(tw_store_args){c->tile.at_keys[side], row_bytes(c, x.depth), x.rows,
                                           x.depth, x.data, x.dtype, x.row, x.column, NULL});
    }
}

/* Tiles are numbered through all the items. */
const tw_tile_start *tw_start_of_tile(const tw_attention_problem *p, const tw_tiling *tiling,
                                      int64_t number) {
    const int64_t tiles = tw_tiles_in_item(tiling);
    int64_t layout = 0;
    for (int64_t axis = p->rank - 1, item = number / tiles; axis >= 0; item /= p->shape[axis--])
        layout += item % p->shape[axis] * p->layout_steps[axis];
    return (const tw_tile_start *)tiling->starts.items + layout * tiles + number % tiles;
}

static void run_tiles(context *c, tw_tile *tile, int64_t first, int64_t end) {
    const tw_attention_problem *p = c->p;
    const int64_t width = c->tiling->width, tiles = tw_tiles_in_item(c->tiling),
                  item = first / tiles;
    enter_item(c, tile->call, item);
    c->statistics = tile->shared + (p->backward && !c->by_items) * item * p->queries *
                                       TW_STATISTICS * tw_real_bytes(c->set);
    for (int64_t number = first; number < end && tw_poll() == TW_OK; number++) {
        c->start = tw_start_of_tile(p, c->tiling, number);
        c->first = number % tiles * width;
        const int64_t count = tw_min(width, c->tiling->rows - c->first);
        if (tw_has_few_queries(p, c->set))
            tw_run_few_queries(tile, item, c->start);
        else
            run_tile(c, count);
        if (tile->audit && !tw_has_caches(&tile->schedule->target)) {
            tw_note_held(tile, count * tw_attention_row_bytes(p));
            tw_note_exchange(tile, (c->start[1].columns_before - c->start->columns_before) *
                                       (p->depth + p->value_depth) *
                                       (int64_t)tw_dtype_size(p->input));
        }
    }
}

void tw_run_attention_task(tw_tile *tile, int64_t task) {
    const tw_attention_schedule *s = (const tw_attention_schedule *)tile->schedule;
    const tw_attention_problem *p = &s->problem;
    context c = {p,
                 s->set,
                 &s->tilings[tile->stage],
                 (tw_pass_kind)(p->backward + tile->stage),
                 s->by_items,
                 .tile = {.depth = p->depth, .value_depth = p->value_depth, .scale = p->scale}};
    if (!tw_has_few_queries(p, s->set))
        take_scratch(&c, tile->scratch);
    tw_note_scratch(tile, tile->schedule->scratch_bytes);
    const int64_t each = s->by_items ? tw_tiles_in_item(c.tiling) : 1;
    for (int64_t done = -1, unit;
         (unit = s->units[task].first + (done = tw_next_unit(tile, done))) < s->units[task].end;) {
        if (s->by_items)
            clear_keys(&c);
        run_tiles(&c, tile, unit * each, (unit + 1) * each);
        if (s->by_items)
            store_keys(&c, tile->call, unit);
    }
}
