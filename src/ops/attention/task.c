/* A task takes tiles of queries, and passes each over the keys that it sees, a chunk at a time. */
#include "format/tensor.h"
#include "ops/attention/attention.h"

/* A multiple of every register tile's height, and few enough that the scores stay in L1. */
enum { CHUNK_KEYS = 96 };

/* One item of an operand. */
typedef struct {
    char *data;
    int64_t row, column, rows, depth;
} matrix;

typedef struct {
    const tw_attention_problem *p;
    const tw_kernel_set *set;
    const tw_tiling *tiling;
    matrix q, k, v, out;
    char *packed_keys, *packed_values;
    int32_t *iota; /* 0, 1, 2 and so on, through the depth */
    tw_query_tile tile;
    int64_t count; /* of the chunk's keys so far */
    int32_t keys[CHUNK_KEYS];
    uint64_t lanes[CHUNK_KEYS];
    bool masked; /* some key so far is hidden from some query */
} context;

/* Gives the bytes that it takes. Without scratch it only counts. */
static int64_t take_scratch(context *c, int64_t width, char *scratch) {
    const int64_t size = tw_real_bytes(c->set), row = width * size, lanes = tw_lanes_of(c->set);
    const int64_t depth = c->p->depth, value_depth = c->p->value_depth;
    const struct {
        char **place;
        int64_t bytes;
    } parts[] = {
        {&c->tile.queries, (depth + 1) * row + TW_SLACK},
        {&c->tile.sums, value_depth * row + TW_SLACK},
        {&c->tile.greatest, row},
        {&c->tile.total, row},
        {&c->tile.scores, (CHUNK_KEYS + TW_SPARE_SCORES) * row},
        {&c->packed_keys, (CHUNK_KEYS + 1) * tw_round_up(depth, lanes) * size + TW_SLACK},
        {&c->packed_values, (CHUNK_KEYS + 1) * tw_round_up(value_depth, lanes) * size + TW_SLACK}};
    int64_t taken = tw_scratch_size(depth * (int64_t)sizeof *c->iota);
    for (int i = 0; i < TW_COUNT_OF(parts); taken += tw_scratch_size(parts[i++].bytes))
        *parts[i].place = scratch ? scratch + taken : NULL;
    c->iota = (int32_t *)scratch;
    for (int32_t i = 0; scratch && i < depth; i++)
        c->iota[i] = i;
    return taken;
}

int64_t tw_attention_scratch_bytes(const tw_attention_problem *p, const tw_kernel_set *set,
                                   int64_t width) {
    return take_scratch(&(context){.p = p, .set = set}, width, NULL);
}

/* Rows that are not contiguous, or of another type, are packed. */
static void point_at_rows(const context *c, const matrix *x, char *packed, const char **rows) {
    const int64_t size = tw_real_bytes(c->set), width = tw_round_up(x->depth, tw_lanes_of(c->set));
    const bool in_place = c->p->input == c->set->dtype && x->column == size && x->depth;
    if (!in_place)
        c->set->pack(&(tw_pack_args){x->data, c->p->input, x->row, x->column, x->rows, c->keys,
                                     c->count, x->depth, width, packed, 0});
    for (int64_t i = 0; i < c->count; i++)
        rows[i] = in_place ? x->data + c->keys[i] * x->row : packed + i * width * size;
}

static void run_chunk(context *c, uint64_t all) {
    const char *keys[CHUNK_KEYS], *values[CHUNK_KEYS];
    uint64_t common = all;
    for (int64_t i = 0; i < c->count; i++)
        common &= c->lanes[i];
    point_at_rows(c, &c->k, c->packed_keys, keys);
    point_at_rows(c, &c->v, c->packed_values, values);
    c->set->attention->update(
        &c->tile, &(tw_key_chunk){c->count, keys, values, common == all ? NULL : c->lanes});
    c->masked |= common != all;
    c->count = 0;
}

/* For the `count` queries from `lane` on, of the tile that begins at the query `first`. False, with
 * nothing stored, if a hidden key's Inf or NaN may have come through. */
static bool attend(context *c, const tw_tile_start *start, int64_t first, int64_t lane,
                   int64_t count, int64_t width) {
    const tw_kernel_set *set = c->set;
    const tw_column_span *spans = c->tiling->spans.items;
    const uint64_t all = tw_lanes_between(0, count);
    const int64_t query = first + lane, diagonal = c->p->causal ? first : INT64_MAX;
    c->tile.vectors = (int)(width / tw_lanes_of(set));
    c->masked = false;
    if (c->q.depth)
        set->pack(&(tw_pack_args){c->q.data + query * c->q.row, c->p->input, c->q.column, c->q.row,
                                  c->q.depth, c->iota, c->q.depth, count, width, c->tile.queries,
                                  0});
    set->attention->begin(&c->tile, c->p->scale);
    for (int64_t i = start->first_span; i < start[1].first_span; i++) {
        for (int32_t key = spans[i].first; key < spans[i].end; key++) {
            const uint64_t below = key > diagonal ? UINT64_MAX << (key - diagonal) : UINT64_MAX;
            c->keys[c->count] = key;
            c->lanes[c->count] = (spans[i].lanes & below) >> lane & all;
            c->count += c->lanes[c->count] != 0;
            if (c->count == CHUNK_KEYS)
                run_chunk(c, all);
        }
    }
    if (c->count)
        run_chunk(c, all);
    set->attention->end(&c->tile);
    if (c->masked && !set->all_finite(c->tile.sums, c->v.depth * width))
        return false;
    set->store(&(tw_store_args){c->tile.sums, width * tw_real_bytes(set), c->v.depth, count,
                                c->out.data + query * c->out.row, c->p->output, c->out.column,
                                c->out.row, NULL});
    return true;
}

static matrix item_of(const tw_tensor *tensor, int64_t item) {
    const int length = tensor->rank - 2;
    return (matrix){tw_item_at(tensor, item), tensor->strides[length], tensor->strides[length + 1],
                    tensor->shape[length], tensor->shape[length + 1]};
}

const tw_tile_start *tw_start_of_unit(const tw_attention_problem *p, const tw_tiling *tiling,
                                      int64_t unit) {
    const int64_t tiles = tw_ceil_div(tiling->rows, tiling->width);
    int64_t layout = 0;
    for (int64_t axis = p->rank - 1, item = unit / tiles; axis >= 0; item /= p->shape[axis--])
        layout += item % p->shape[axis] * p->layout_steps[axis];
    return (const tw_tile_start *)tiling->starts.items + layout * tiles + unit % tiles;
}

void tw_run_attention_task(tw_tile *tile, int64_t task) {
    const tw_attention_schedule *s = (const tw_attention_schedule *)tile->schedule;
    const tw_attention_problem *p = &s->problem;
    const tw_attention_call *call = tile->call;
    const int64_t width = s->tiling.width, tiles = tw_ceil_div(p->queries, width);
    context c = {p, s->set, &s->tiling, .tile = {.depth = p->depth, .value_depth = p->value_depth}};
    tw_note_scratch(tile, take_scratch(&c, width, tile->scratch));
    for (int64_t done = -1, unit;
         (unit = s->first_units[task] + (done = tw_next_unit(tile, done))) <
         s->first_units[task + 1];) {
        const tw_tile_start *start = tw_start_of_unit(p, &s->tiling, unit);
        const int64_t item = unit / tiles, first = unit % tiles * width;
        const int64_t count = tw_min(width, p->queries - first);
        c.q = item_of(call->q, item);
        c.k = item_of(call->k, item);
        c.v = item_of(call->v, item);
        c.out = item_of(call->out, item);
        /* One query alone visits only the keys that it sees. */
        if (!attend(&c, start, first, 0, count, width))
            for (int64_t lane = 0; lane < count; lane++)
                attend(&c, start, first, lane, 1, tw_lanes_of(s->set));
        if (tile->audit && !tw_has_caches(&s->schedule.target)) {
            tw_note_held(tile, count * tw_attention_row_bytes(p));
            tw_note_exchange(tile, (start[1].columns_before - start->columns_before) *
                                       (p->depth + p->value_depth) *
                                       (int64_t)tw_dtype_size(p->input));
        }
    }
}
