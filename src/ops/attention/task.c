#include "ops/attention/task.h"

#include "format/tensor.h"

/* Whole tiles of every kernel, and few enough that their scores stay in L1. */
enum { CHUNK_KEYS = 96 };

/* One item of an operand. */
typedef struct {
    char *data;
    int64_t row, column, rows, depth;
    char *packed; /* room for a chunk of its rows */
} matrix;

typedef struct {
    const tw_attention_schedule *s;
    matrix q, k, v, out;
    tw_query_tile tile;
    int64_t count; /* of the chunk's keys so far */
    int32_t keys[CHUNK_KEYS];
    uint64_t lanes[CHUNK_KEYS];
    bool masked; /* some key so far is unseen by some query */
} attending;

static int64_t size_of(const tw_attention_schedule *s) {
    return (int64_t)tw_dtype_size(s->set->dtype);
}

static int64_t packed_width(const tw_attention_schedule *s, int64_t depth) {
    return tw_round_up(depth, tw_lanes_of(s->set));
}

/* With `a` NULL it only counts. */
static int64_t share_scratch(const tw_attention_schedule *s, char *scratch, attending *a) {
    const int64_t row = s->tiling.width * size_of(s), depth = s->problem.depth,
                  value_depth = s->problem.value_depth;
    const int64_t bytes[] = {(depth + 1) * row + TW_SLACK,
                             value_depth * row + TW_SLACK,
                             row,
                             row,
                             (CHUNK_KEYS + TW_SPARE_SCORES) * row,
                             (CHUNK_KEYS + 1) * packed_width(s, depth) * size_of(s) + TW_SLACK,
                             (CHUNK_KEYS + 1) * packed_width(s, value_depth) * size_of(s) +
                                 TW_SLACK};
    int64_t taken = 0;
    for (int i = 0; i < TW_COUNT_OF(bytes); taken += tw_scratch_size(bytes[i++]))
        if (a)
            *(char **[]){&a->tile.queries, &a->tile.sums, &a->tile.greatest, &a->tile.total,
                         &a->tile.scores,  &a->k.packed,  &a->v.packed}[i] = scratch + taken;
    return taken;
}

int64_t tw_attention_scratch_bytes(const tw_attention_schedule *s) {
    return share_scratch(s, NULL, NULL);
}

/* Rows that are not contiguous, or of another type, are packed. */
static void point_at_rows(const attending *a, const matrix *x, const char **rows) {
    const tw_attention_schedule *s = a->s;
    const int64_t size = size_of(s), width = packed_width(s, x->depth);
    const bool in_place = s->problem.input == s->set->dtype && x->column == size && x->depth;
    if (!in_place)
        s->set->pack(&(tw_pack_args){x->data, s->problem.input, x->row, x->column, x->rows, a->keys,
                                     a->count, x->depth, width, x->packed, 0});
    for (int64_t i = 0; i < a->count; i++)
        rows[i] = in_place ? x->data + a->keys[i] * x->row : x->packed + i * width * size;
}

static void meet_chunk(attending *a, uint64_t all) {
    const char *keys[CHUNK_KEYS], *values[CHUNK_KEYS];
    uint64_t common = all;
    for (int64_t i = 0; i < a->count; i++)
        common &= a->lanes[i];
    point_at_rows(a, &a->k, keys);
    point_at_rows(a, &a->v, values);
    a->s->set->attention->meet(
        &a->tile, &(tw_key_chunk){a->count, keys, values, common == all ? NULL : a->lanes});
    a->masked |= common != all;
    a->count = 0;
}

/* The `count` queries from `lane` on, of the tile that begins at the query `first`. */
static void meet_spans(attending *a, const tw_tile_start *start, int64_t first, int64_t lane,
                       int64_t count) {
    const tw_key_span *spans = a->s->tiling.spans.items;
    const uint64_t all = tw_lanes_between(0, count);
    const int64_t diagonal = a->s->options.causal ? first : INT64_MAX;
    for (int64_t i = start->first_span; i < start[1].first_span; i++) {
        for (int32_t key = spans[i].first_key; key < spans[i].end_key; key++) {
            const uint64_t later = key > diagonal ? UINT64_MAX << (key - diagonal) : UINT64_MAX;
            a->keys[a->count] = key;
            a->lanes[a->count] = (spans[i].lanes & later) >> lane & all;
            a->count += a->lanes[a->count] != 0;
            if (a->count == CHUNK_KEYS)
                meet_chunk(a, all);
        }
    }
    if (a->count)
        meet_chunk(a, all);
}

/* False, with nothing stored, if an unseen key's Inf or NaN may have come through. */
static bool attend_queries(attending *a, const tw_tile_start *start, int64_t first, int64_t lane,
                           int64_t count, int64_t width) {
    const tw_attention_schedule *s = a->s;
    const tw_kernel_set *set = s->set;
    const int64_t query = first + lane;
    a->tile.vectors = (int)(width / tw_lanes_of(set));
    a->masked = false;
    if (a->q.depth)
        set->pack(&(tw_pack_args){a->q.data + query * a->q.row, s->problem.input, a->q.column,
                                  a->q.row, a->q.depth, s->counting, a->q.depth, count, width,
                                  a->tile.queries, 0});
    set->attention->begin(&a->tile, s->options.scale);
    meet_spans(a, start, first, lane, count);
    set->attention->end(&a->tile);
    if (a->masked && !set->all_finite(a->tile.sums, a->v.depth * width))
        return false;
    set->store(&(tw_store_args){a->tile.sums, width * size_of(s), a->v.depth, count,
                                a->out.data + query * a->out.row, s->problem.output, a->out.column,
                                a->out.row, NULL});
    return true;
}

static void enter_item(matrix *x, const tw_tensor *tensor, int64_t item) {
    const int length = tensor->rank - 2;
    *x = (matrix){tw_item_at(tensor, item), tensor->strides[length],   tensor->strides[length + 1],
                  tensor->shape[length],    tensor->shape[length + 1], x->packed};
}

void tw_attend(tw_tile *tile, int64_t task) {
    const tw_attention_schedule *s = (const tw_attention_schedule *)tile->schedule;
    const tw_attention_call *call = tile->call;
    attending a = {.s = s,
                   .tile = {.depth = s->problem.depth, .value_depth = s->problem.value_depth}};
    tw_note_scratch(tile, share_scratch(s, tile->scratch, &a));
    for (int64_t done = -1, unit;
         (unit = s->first_units[task] + (done = tw_next_unit(tile, done))) <
         s->first_units[task + 1];) {
        const int64_t item = unit / s->tiles, first = unit % s->tiles * s->tiling.width;
        const int64_t count = tw_min(s->tiling.width, s->problem.queries - first);
        enter_item(&a.q, call->q, item);
        enter_item(&a.k, call->k, item);
        enter_item(&a.v, call->v, item);
        enter_item(&a.out, call->out, item);
        /* One query alone meets only the keys that it sees. */
        if (!attend_queries(&a, tw_start_of_unit(s, unit), first, 0, count, s->tiling.width))
            for (int64_t lane = 0; lane < count; lane++)
                attend_queries(&a, tw_start_of_unit(s, unit), first, lane, 1, tw_lanes_of(s->set));
    }
}
